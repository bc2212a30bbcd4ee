//! Reading the steps of a gate file, and the placeholders in them.

use ctrlrun_harness::internal::gate::{Body, Elicitation, Json, Placeholder, Request, Template};
use ctrlrun_kernel::internal::yaml::{Fields, Kind, Location, Node, Problem, nearest, quote};
use serde_json::Value;

const METHODS: [&str; 5] = ["get", "post", "put", "patch", "delete"];
const OTHER_KINDS: [&str; 3] = ["run", "tool", "elicit"];
const DETAILS: [&str; 5] = ["headers", "json", "form", "arguments", "content"];

/// Where a text stands, which decides the placeholders that have a value there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Worker,
    Step,
    Answer,
    Reply,
}

impl Scope {
    fn placeholders(self) -> &'static [Placeholder] {
        let up_to = |end: Placeholder| &Placeholder::ALL[..end as usize];
        match self {
            Self::Worker => up_to(Placeholder::Key),
            Self::Step => up_to(Placeholder::Ticket),
            Self::Answer => &Placeholder::ALL,
            Self::Reply => &[Placeholder::Key, Placeholder::Amount],
        }
    }
}

fn parse(text: &str, at: Location, scope: Scope) -> Result<Template, Problem> {
    let names = || scope.placeholders().iter().map(|it| it.name());
    let known = || format!("here there are `{{{}}}`", names().collect::<Vec<_>>().join("}`, `{"));
    if text.contains('\0') {
        return Err(Problem::new(at, "the text holds a NUL character"));
    }
    let template = Template::parse(text).map_err(|word| {
        let near =
            nearest(&word.to_lowercase(), names()).map(|it| format!("did you mean `{{{it}}}`?"));
        let hint =
            near.unwrap_or_else(|| known() + "; to mean the text, put a space inside the braces");
        Problem::new(at, format!("unknown placeholder {}", quote(&format!("{{{word}}}"))))
            .hint(hint)
    })?;
    let misplaced = template.placeholders().find(|it| !scope.placeholders().contains(it));
    misplaced.map_or(Ok(template), |it| {
        Err(Problem::new(at, format!("`{{{}}}` has no value here", it.name())).hint(known()))
    })
}

/// YAML reads a bare `{key}` as a mapping.
fn refuse_bare_placeholder(node: &Node) -> Result<(), Problem> {
    match &node.kind {
        Kind::Mapping(members) => match &members[..] {
            [(key, value)] if value.is_null() && value.written.as_deref() != Some("null") => {
                let hint = format!("write `\"{{{}}}\"`", key.name);
                Err(node.problem("a placeholder at the start of a value needs quotes").hint(hint))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// A number or a boolean counts as it was written.
pub fn scalar<'a>(node: &'a Node, what: &str) -> Result<&'a str, Problem> {
    refuse_bare_placeholder(node)?;
    node.text(what)
        .or_else(|problem| node.written.as_deref().filter(|_| !node.is_null()).ok_or(problem))
}

pub fn command(node: &Node, what: &str, scope: Scope) -> Result<Template, Problem> {
    let text =
        scalar(node, what).map_err(|it| it.hint("write one command line, as for a shell"))?;
    if text.trim().is_empty() {
        return Err(node.not(what, "a command"));
    }
    parse(text, node.at, scope)
}

pub fn path(node: &Node, what: &str, scope: Scope) -> Result<Template, Problem> {
    let text = scalar(node, what)?.trim();
    if !text.starts_with('/') {
        let hint = "start it with `/`, and leave the host out: the request goes to a worker";
        return Err(node.not(what, "a path").hint(hint));
    }
    parse(text, node.at, scope)
}

pub fn pairs(node: &Node, what: &str, scope: Scope) -> Result<Vec<(String, Template)>, Problem> {
    let members = node.mapping(what)?.iter();
    members
        .map(|(key, it)| Ok((key.name.to_string(), parse(scalar(it, &key.name)?, it.at, scope)?)))
        .collect()
}

pub fn header_name(name: &str, at: Location) -> Result<&str, Problem> {
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    if name.is_empty() || !name.chars().all(is_token) {
        let hint = "write one such as `Idempotency-Key`";
        return Err(Problem::new(at, format!("{} is no name of a header", quote(name))).hint(hint));
    }
    Ok(name)
}

fn headers(node: &Node, scope: Scope) -> Result<Vec<(String, Template)>, Problem> {
    for (key, value) in node.mapping("headers")? {
        header_name(&key.name, key.at)?;
        if scalar(value, &key.name)?.contains(|c: char| c.is_control() && c != '\t') {
            return Err(value.problem("a header's value must be one line"));
        }
    }
    pairs(node, "headers", scope)
}

pub fn json(node: &Node, scope: Scope) -> Result<Json, Problem> {
    refuse_bare_placeholder(node)?;
    Ok(match &node.kind {
        Kind::Text(text) | Kind::Time(text) => Json::Text(parse(text, node.at, scope)?),
        Kind::List(items) => {
            Json::List(items.iter().map(|it| json(it, scope)).collect::<Result<_, _>>()?)
        }
        Kind::Mapping(members) => {
            let members = members
                .iter()
                .map(|(key, it)| Ok((parse(&key.name, key.at, scope)?, json(it, scope)?)));
            Json::Object(members.collect::<Result<_, _>>()?)
        }
        Kind::Float => {
            let number = node.written.as_deref().and_then(|it| it.parse().ok()).map(Value::Number);
            Json::Plain(number.ok_or_else(|| node.not("a number", "as JSON writes one"))?)
        }
        _ => Json::Plain(node.value()?),
    })
}

pub fn fields<'a>(node: &'a Node, what: &str, extra: &[&str]) -> Result<Fields<'a>, Problem> {
    node.fields(what, &[&METHODS[..], &OTHER_KINDS, &DETAILS, extra].concat())
}

/// `extra` are the keys that the caller reads.
pub fn request(node: &Node, what: &str, scope: Scope, extra: &[&str]) -> Result<Request, Problem> {
    let fields = fields(node, what, extra)?;
    let mut kinds = METHODS.iter().chain(&OTHER_KINDS).filter_map(|kind| fields.member(kind));
    let (kind, value) = kinds.next().ok_or_else(|| {
        let hint = "add `post: /PATH` or another method, `run: COMMAND`, or `tool: NAME`";
        node.problem(format!("`{what}` does not say what to send")).hint(hint)
    })?;
    let kind = &*kind.name;
    let allowed: &[&str] = match kind {
        "run" => &[],
        "tool" => &["arguments", "headers"],
        "elicit" => &["content"],
        _ if fields.get("json").is_some() => &["headers", "json"],
        _ => &["headers", "form"],
    };
    let details =
        DETAILS.iter().filter(|it| !allowed.contains(it)).filter_map(|it| fields.member(it));
    if let Some((key, _)) = kinds.chain(details).next() {
        let cause = format!("`{}` does not go with the rest of this step", key.name);
        return Err(Problem::new(key.at, cause)
            .hint("a step is one HTTP request, one command or one tool call"));
    }
    let headers = fields.nullable("headers").map_or(Ok(Vec::new()), |it| headers(it, scope))?;
    let json_of = |key| fields.nullable(key).map(|it| json(it, scope)).transpose();
    Ok(match kind {
        "run" => Request::Run(command(value, kind, scope)?),
        "tool" => {
            let arguments = json_of("arguments")?.unwrap_or(Json::Object(Vec::new()));
            Request::Tool { name: value.non_blank(kind)?.into(), arguments, headers }
        }
        "elicit" if scope == Scope::Answer => {
            let answer =
                Elicitation::ALL[value.one_of(kind, &Elicitation::ALL.map(Elicitation::name))?];
            Request::Elicit { answer, content: json_of("content")? }
        }
        "elicit" => {
            return Err(value
                .problem("`elicit` answers a tool's question")
                .hint("use it in `approve` or `deny`"));
        }
        method => {
            let form = fields.nullable("form").map(|it| pairs(it, "form", scope)).transpose()?;
            let body =
                json_of("json")?.map(Body::Json).or(form.map(Body::Form)).unwrap_or(Body::None);
            Request::Http {
                method: method.to_uppercase(),
                path: path(value, kind, scope)?,
                headers,
                body,
            }
        }
    })
}
