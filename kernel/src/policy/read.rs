//! Reads a policy document. One fault refuses all of it.

use std::{collections::HashMap, sync::Arc};

use super::{
    CHANGE_ACTION, CHANGE_PREFIX, Condition, Control, DATA_SCOPE, Decision, Document, Entry, Mode,
    PolicyReason, Rule, Schema, Template, upstream,
};
use crate::{
    authority::Authority,
    json,
    yaml::{self, Fields, Key, Kind, Node, Problem, nearest, quote},
};

/// Each key, and the version that it came in.
const TOP_KEYS: [(&str, u8); 7] = [
    ("schema", 1),
    ("actions", 1),
    ("environment", 3),
    ("mode", 3),
    ("authority", 3),
    ("version", 4),
    ("controls", 4),
];
const ENTRY_KEYS: [(&str, u8); 10] = [
    ("decision", 1),
    ("rules", 1),
    ("controls", 1),
    ("effect", 2),
    ("resource", 2),
    ("mcp", 2),
    ("data", 4),
    ("max_attempts", 5),
    ("approvals_required", 6),
    ("upstream", 8),
];

pub(super) fn document(file: &str, root: &Node) -> Result<(Document, Option<Authority>), Problem> {
    let schema = Schema::read(root)?;
    let top = root.fields("the document", &TOP_KEYS.map(|(name, _)| name))?;
    schema.admit(top, &TOP_KEYS)?;

    let label = |name| top.get(name).map(|node| node.non_blank(name).map(String::from)).transpose();
    let mode = top.get("mode").map(|node| node.one_of("mode", &["enforce", "observe"]));
    let registry = Registry::read(top.nullable("controls"), schema)?;
    let actions = top.required("actions").map_err(|problem| match top.get("authority") {
        Some(_) => problem.hint("add `actions:`, or give a file of grants alone as `--authority`"),
        None => problem,
    })?;
    let entries = (actions.mapping("actions")?.iter())
        .map(|(key, node)| {
            entry(key, node, schema, &registry)
                .map_err(|problem| problem.within(format_args!("action {}", quote(&key.name))))
        })
        .collect::<Result<Vec<_>, _>>()?;
    let authority = top.get("authority").map(|node| Authority::read(file, node, schema));

    let document = Document {
        file: file.into(),
        schema,
        mode: [Mode::Enforce, Mode::Observe][mode.transpose()?.unwrap_or(0)],
        environment: label("environment")?,
        version: label("version")?,
        by_name: entries.iter().map(|entry| entry.name.clone()).zip(0..).collect(),
        entries,
        actions_json: canonical(actions)?,
        controls_json: top.get("controls").map_or(Ok(b"null".into()), canonical)?,
    };
    Ok((document, authority.transpose()?))
}

/// The canonical bytes of a mapping, a member at a time: a large policy is never a `Value` whole.
fn canonical(node: &Node) -> Result<Vec<u8>, Problem> {
    let Kind::Mapping(members) = &node.kind else { return Ok(b"null".into()) };
    let mut members: Vec<_> = members.iter().collect();
    members.sort_unstable_by_key(|(key, _)| &key.name);
    let mut out = vec![b'{'];
    for (index, (key, node)) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        json::write_str(&key.name, &mut out);
        out.push(b':');
        json::write(&node.value()?, &mut out).map_err(|error| node.problem(error.to_string()))?;
    }
    out.push(b'}');
    Ok(out)
}

fn entry(key: &Key, node: &Node, schema: Schema, registry: &Registry) -> Result<Entry, Problem> {
    let name = &*key.name;
    if name.is_empty() {
        return Err(Problem::new(key.at, "the name is empty"));
    }
    if name == CHANGE_ACTION && schema < Schema(6) {
        return Err(Problem::new(key.at, format!("this name is not part of `{schema}`"))
            .hint(format!("set `schema: {}` or later", Schema(6))));
    }
    node.mapping("the entry")
        .map_err(|problem| problem.hint("write `decision: allow` under it"))?;
    let fields = node.fields("the entry", &ENTRY_KEYS.map(|(name, _)| name))?;
    schema.admit(fields, &ENTRY_KEYS)?;

    if let Some(mcp) = fields.nullable("mcp") {
        let flag = mcp.fields("mcp", &["not_executed_on_error"])?.get("not_executed_on_error");
        flag.map(|flag| flag.boolean("not_executed_on_error")).transpose()?;
    }
    let count = |name| fields.get(name).map(|node| node.at_least(name, 1)).transpose();
    let cited = registry.cited(fields)?;
    Ok(Entry {
        name: name.into(),
        at: key.at,
        rules: rules(key, fields, &cited, registry)?,
        controls: registry.in_order(cited),
        effect: template(fields, "effect", name)?,
        effect_at: fields.get("effect").map_or(key.at, |node| node.at),
        resource: template(fields, "resource", name)?,
        data: fields.nullable("data").map_or(Ok(Vec::new()), data)?,
        // No store can count far enough to tell a larger number from the largest.
        max_attempts: count("max_attempts")?.map(|count| count.try_into().unwrap_or(u64::MAX)),
        approvals_required: count("approvals_required")?
            .map_or(1, |count| count.try_into().unwrap_or(u32::MAX)),
        pin: fields.nullable("upstream").map_or(Ok(None), upstream::pin)?,
    })
}

fn rules(
    key: &Key,
    entry: Fields,
    cited: &[usize],
    registry: &Registry,
) -> Result<Vec<Rule>, Problem> {
    let rule = |at, when, decision: &Node, reason, own: &[usize]| {
        let index = decision.one_of("decision", &["allow", "approve", "deny"])?;
        let decision = [Decision::Allow, Decision::Approve, Decision::Deny][index];
        Ok(Rule { at, when, decision, reason, controls: registry.in_order([cited, own].concat()) })
    };
    match (entry.get("decision"), entry.get("rules")) {
        (Some(only), None) => {
            Ok(vec![rule(only.at, Vec::new(), only, PolicyReason::Decision, &[])?])
        }
        (None, Some(list)) => {
            let mut count = 0;
            list.items("rules", |node| {
                let fields = node.fields("a rule", &["when", "decision", "controls"])?;
                let when = fields.get("when").map(|when| Condition::read_all(when, "when"));
                let when = when.transpose()?.unwrap_or_default();
                count += 1;
                let reason = PolicyReason::Rule(count - 1);
                rule(node.at, when, fields.required("decision")?, reason, &registry.cited(fields)?)
            })
        }
        (Some(only), Some(_)) => Err(only
            .problem("there are both `decision` and `rules`")
            .hint("for a default, end `rules` with a rule that has no `when`")),
        (None, None) => Err(Problem::new(key.at, "there is neither `decision` nor `rules`")
            .hint("add `decision: allow`, `approve` or `deny`")),
    }
}

fn template(entry: Fields, what: &str, action: &str) -> Result<Option<Template>, Problem> {
    let Some(node) = entry.nullable(what) else { return Ok(None) };
    let text = node.text(what)?;
    let template: Template = text.parse().map_err(|error| {
        node.problem(format!("{error}")).hint("a template looks like `\"refund:{payment_id}\"`")
    })?;
    let reserved = match text {
        _ if template.placeholders().any(|name| name == DATA_SCOPE) => "{data_scope}",
        _ if action == CHANGE_ACTION => return Ok(Some(template)),
        _ if text.contains(CHANGE_ACTION) => CHANGE_ACTION,
        _ if what == "effect" && text.starts_with(CHANGE_PREFIX) => CHANGE_PREFIX,
        _ => return Ok(Some(template)),
    };
    Err(node.problem(format!("`{reserved}` is reserved in `{what}`")).hint("choose another name"))
}

fn data(node: &Node) -> Result<Vec<(String, String)>, Problem> {
    let labelled = |(key, node): &(Key, Node)| {
        if yaml::is_blank(&key.name) || &*key.name == DATA_SCOPE {
            let cause = format!("{} cannot be the name of a labelled argument", quote(&key.name));
            return Err(Problem::new(key.at, cause));
        }
        let label = match node.kind {
            Kind::Mapping(_) => node.fields("a label", &["label"])?.required("label")?,
            _ => node,
        };
        Ok((key.name.to_string(), label.non_blank("a label")?.into()))
    };
    node.mapping("data")?.iter().map(labelled).collect()
}

/// The policy's `controls`.
#[derive(Default)]
struct Registry {
    controls: Vec<Arc<Control>>,
    by_id: HashMap<String, usize>,
}

impl Registry {
    fn read(node: Option<&Node>, schema: Schema) -> Result<Registry, Problem> {
        let mut registry = Registry::default();
        for (key, node) in node.map_or(Ok(&[][..]), |node| node.mapping("controls"))? {
            let control = control(key, node, schema)
                .map_err(|problem| problem.within(format_args!("control {}", quote(&key.name))))?;
            registry.by_id.insert(control.id.clone(), registry.controls.len());
            registry.controls.push(Arc::new(control));
        }
        Ok(registry)
    }

    /// The places in the registry of the controls that an entry or a rule cites.
    fn cited(&self, fields: Fields) -> Result<Vec<usize>, Problem> {
        let Some(list) = fields.nullable("controls") else { return Ok(Vec::new()) };
        let find = |node: &Node| {
            let id = node.text("a control's id")?;
            self.by_id.get(id).copied().ok_or_else(|| {
                let hint = match nearest(id, self.by_id.keys().map(String::as_str)) {
                    Some(meant) => format!("did you mean {}?", quote(meant)),
                    None => "define it under the top-level `controls`".into(),
                };
                node.problem(format!("the control {} is not defined", quote(id))).hint(hint)
            })
        };
        list.list("controls")?.iter().map(find).collect()
    }

    fn in_order(&self, mut places: Vec<usize>) -> Vec<Arc<Control>> {
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(|place| self.controls[place].clone()).collect()
    }
}

fn control(key: &Key, node: &Node, schema: Schema) -> Result<Control, Problem> {
    let id = &*key.name;
    if yaml::is_blank(id) || id.chars().count() > 200 || id.contains(yaml::is_invisible) {
        return Err(Problem::new(key.at, "the id must be 1 to 200 visible characters"));
    }
    let fields = node.fields("the control", &["title", "source", "approver_role"])?;
    schema.admit(fields, &[("approver_role", 6)])?;
    fields.get("source").map(|source| source.non_blank("source")).transpose()?;
    let role = |node: &Node| match node.non_blank("approver_role")? {
        role if yaml::trim(role) == role => Ok(role.to_string()),
        _ => Err(node
            .problem("`approver_role` starts or ends with white space")
            .hint("remove it: roles match exactly")),
    };
    Ok(Control {
        id: id.into(),
        title: fields.required("title")?.non_blank("title")?.into(),
        approver_role: fields.get("approver_role").map(role).transpose()?,
    })
}
