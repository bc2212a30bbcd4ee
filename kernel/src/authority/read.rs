//! Reads grants: from a policy, from a file of their own, or from a stored row.

use std::{collections::HashSet, path::Path};

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    Authority, Budget, Envelope, Expiry, Grant, Pattern, Patterns, Root, Separator, Subject, expiry,
};
use crate::{
    language::{Condition, DATA_SCOPE, Schema},
    yaml::{DocumentError, Fields, Key, Location, Node, Problem, Source, quote},
};

const SHARED_KEYS: [&str; 7] =
    ["subject", "actions", "resources", "constraints", "environments", "tasks", "budgets"];
const LONGEST_WINDOW_DAYS: i64 = 36_500;
const LONGEST_TTL_DAYS: i64 = 999_999_999;

/// How a grant is spelt.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// By a person, in a document of this version.
    Written(Schema),
    /// In `grant_json`: null means absent, and a window is in seconds.
    Stored,
}

impl Form {
    fn get<'a>(self, fields: Fields<'a>, name: &str) -> Option<&'a Node> {
        if self == Form::Stored { fields.nullable(name) } else { fields.get(name) }
    }
}

impl Grant {
    /// Reads a grant to delegate from a file. It is written as in a policy, with no `id`.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Grant, DocumentError> {
        Source::read(path.as_ref())?.parse(child)
    }

    /// Reads a grant to delegate from YAML text.
    pub fn from_yaml(text: &str) -> Result<Grant, DocumentError> {
        Source::new("<grant>", text).parse(child)
    }

    /// Reads a grant to delegate from a JSON value with the same keys.
    pub fn from_json(value: &Value) -> Result<Grant, DocumentError> {
        child(&Node::from_value(value)).map_err(|problem| problem.in_file("<grant>", ""))
    }

    /// Reads a delegation's `grant_json`. The error says why it is unreadable.
    #[doc(hidden)]
    pub fn from_stored(text: &str) -> Result<Grant, String> {
        let value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let read = |node: &Node| {
            let fields = fields(node, &["expires_at", "delegable"])?;
            fields.required("constraints")?;
            grant(fields, Form::Stored)
        };
        read(&Node::from_value(&value)).map_err(|problem| problem.cause)
    }
}

impl Authority {
    /// Reads a document that holds only `schema` and `authority`.
    pub(crate) fn read_standalone(file: &str, root: &Node) -> Result<Authority, Problem> {
        let schema = Schema::read(root)?;
        let top = root.fields("the document", &["schema", "authority"])?;
        schema.admit(top, &[("authority", 3)])?;
        let section = top.required("authority")?;
        let envelopes = |(key, _): &&(Key, Node)| &*key.name == "break_glass";
        if let Some((key, _)) = section.mapping("authority")?.iter().find(envelopes) {
            return Err(Problem::new(key.at, "`break_glass` cannot be in a file of its own")
                .hint("move `authority` into the policy, beside the controls that it cites"));
        }
        Authority::read(file, section, schema)
    }

    /// Reads an `authority` section.
    pub(crate) fn read(file: &str, node: &Node, schema: Schema) -> Result<Authority, Problem> {
        let section =
            node.fields("authority", &["grants", "max_delegation_depth", "break_glass"])?;
        let depth = section.get("max_delegation_depth");
        let depth = depth.map_or(Ok(3.into()), |node| node.at_least("max_delegation_depth", 0))?;

        let mut roots = Vec::new();
        for node in section.required("grants")?.list("grants")? {
            roots.push(root(node, schema)?);
        }
        if let Some(envelopes) = section.nullable("break_glass") {
            for (key, node) in envelopes.mapping("break_glass")? {
                let within = |problem: Problem| {
                    problem.within(format_args!("envelope {}", quote(&key.name)))
                };
                roots.push(envelope(key, node, schema).map_err(within)?);
            }
        }
        let mut ids = HashSet::new();
        if let Some(repeat) = roots.iter().find(|root| !ids.insert(&root.id)) {
            return Err(Problem::new(repeat.at, format!("the id `{}` is used twice", repeat.id))
                .hint("give each grant and envelope its own id"));
        }
        Ok(Authority::new(file, roots, depth))
    }
}

fn fields<'a>(node: &'a Node, own_keys: &[&str]) -> Result<Fields<'a>, Problem> {
    node.fields("a grant", &[own_keys, &SHARED_KEYS].concat())
}

fn child(node: &Node) -> Result<Grant, Problem> {
    let fields = fields(node, &["id", "expires_at", "delegable"])?;
    if let Some((key, _)) = fields.member("id") {
        return Err(Problem::new(key.at, "a delegated grant cannot choose its `id`")
            .hint("remove it: the store assigns one"));
    }
    grant(fields, Form::Written(Schema::LATEST))
}

fn root(node: &Node, schema: Schema) -> Result<Root, Problem> {
    let fields = fields(node, &["id", "expires_at", "delegable"])?;
    let written = fields.required("id")?;
    let id = id(written.text("id")?, written.at)?;
    let grant = grant(fields, Form::Written(schema))
        .map_err(|problem| problem.within(format_args!("grant {}", quote(&id))))?;
    Ok(Root { id, at: written.at, grant, envelope: None })
}

fn envelope(key: &Key, node: &Node, schema: Schema) -> Result<Root, Problem> {
    let fields = fields(node, &["max_ttl", "controls"])?;
    let controls = fields.get("controls").map_or(Ok(&[][..]), |node| node.list("controls"))?;
    let envelope = Envelope {
        max_ttl: expiry::duration(fields.required("max_ttl")?, "max_ttl", LONGEST_TTL_DAYS)?,
        controls: (controls.iter())
            .map(|node| node.non_empty("a control's id").map(String::from))
            .collect::<Result<_, _>>()?,
    };
    let grant = grant(fields, Form::Written(schema))?;
    Ok(Root { id: id(&key.name, key.at)?, at: key.at, grant, envelope: Some(envelope) })
}

fn id(text: &str, at: Location) -> Result<String, Problem> {
    let fits = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !fits || text.starts_with("dlg_") {
        return Err(Problem::new(at, format!("{} cannot be an id", quote(text))).hint(
            "use ASCII letters, digits, `.`, `_` and `-`; start with a letter or digit, but not `dlg_`",
        ));
    }
    Ok(text.into())
}

fn grant(fields: Fields, form: Form) -> Result<Grant, Problem> {
    if let Form::Written(schema) = form {
        schema.admit(fields, &[("tasks", 7), ("budgets", 7)])?;
    }
    let get = |name| form.get(fields, name);
    let optional = |name| get(name).map(|node| patterns(node, name, Separator::Colon)).transpose();
    let environment = |node: &Node| node.non_empty("an environment").map(String::from);
    let budgets = get("budgets").map(|node| node.items("budgets", |node| budget(node, form)));
    let grant = Grant {
        subject: subject(fields.required("subject")?, form)?,
        actions: patterns(fields.required("actions")?, "actions", Separator::Dot)?,
        resources: optional("resources")?,
        constraints: fields
            .get("constraints")
            .map_or(Ok(Vec::new()), |it| constraints(it, form))?,
        environments: get("environments")
            .map(|it| it.items("environments", environment))
            .transpose()?,
        expires_at: get("expires_at").map(Expiry::read).transpose()?,
        delegable: get("delegable").map_or(Ok(false), |node| node.boolean("delegable"))?,
        tasks: optional("tasks")?,
        budgets: budgets.transpose()?.unwrap_or_default(),
    };
    match get("delegable") {
        Some(flag) if grant.delegable && grant.expires_at.is_none() => Err(flag
            .problem("a delegable grant must expire")
            .hint("add `expires_at: 2030-01-31T17:00:00Z`, with a date of your own")),
        _ => Ok(grant),
    }
}

fn subject(node: &Node, form: Form) -> Result<Subject, Problem> {
    let fields = node.fields("subject", &["agent", "user"])?;
    let get =
        |name| form.get(fields, name).map(|it| pattern(it, name, Separator::None)).transpose();
    match (get("agent")?, get("user")?) {
        (None, None) => Err(node
            .problem("`subject` names nobody")
            .hint("give it an `agent`, a `user` or both; `agent: \"*\"` is every agent")),
        (agent, user) => Ok(Subject { agent, user }),
    }
}

fn patterns(node: &Node, what: &str, separator: Separator) -> Result<Patterns, Problem> {
    node.items(what, |node| pattern(node, "a pattern", separator)).map(Patterns::new)
}

fn pattern(node: &Node, what: &str, separator: Separator) -> Result<Pattern, Problem> {
    let text = node.text(what)?;
    Pattern::new(text, separator).map_err(|error| {
        node.problem(format!("{} is not a pattern: {error}", quote(text))).hint(
            match separator.char() {
                Some(c) => format!("patterns look like `a{c}b`, `a{c}b*`, `a{c}*` and `a{c}**`"),
                None => "a subject looks like `billing`, `billing-*` or `*`".into(),
            },
        )
    })
}

fn constraints(node: &Node, form: Form) -> Result<Vec<Condition>, Problem> {
    if form == Form::Stored && node.mapping("constraints")?.is_empty() {
        return Ok(Vec::new());
    }
    let constraints = Condition::read_all(node, "constraints")?;
    match constraints.iter().find(|constraint| constraint.argument == DATA_SCOPE) {
        Some(scoped) => Err(Problem::new(scoped.at, "a grant cannot test `data_scope`")
            .hint("test it in the action's `rules`")),
        None => Ok(constraints),
    }
}

fn budget(node: &Node, form: Form) -> Result<Budget, Problem> {
    let fields = node.fields("a budget", &["metric", "limit", "window"])?;
    Ok(Budget {
        metric: fields.required("metric")?.non_blank("metric")?.into(),
        limit: fields.required("limit")?.at_least("limit", 0)?,
        window: window(fields.required("window")?, form)?,
    })
}

fn window(node: &Node, form: Form) -> Result<SignedDuration, Problem> {
    if form != Form::Stored {
        return expiry::duration(node, "window", LONGEST_WINDOW_DAYS);
    }
    let seconds = node.integer("window")?.try_into().unwrap_or(i64::MAX);
    expiry::bounded(node, "window", seconds, LONGEST_WINDOW_DAYS)
}
