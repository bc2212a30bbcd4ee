//! Reading a gate file. A mistake gets its line and a hint.

mod request;

use std::path::Path;

use ctrlrun_harness::internal::gate::{
    Approval, Calls, Elicitation, Gate, Mcp, Placeholder, RemoteSettings, Request, StoreKind,
    Template,
};
use ctrlrun_kernel::DocumentError;
use ctrlrun_kernel::internal::yaml::{Fields, Node, Problem, Source};

use request::{Scope, header_name, json, pairs, path, request};

const KEYS: [&str; 9] =
    ["name", "start", "env", "store", "mcp", "call", "approval", "cap", "remote"];
const APPROVAL_KEYS: [&str; 6] = ["ask", "approve", "deny", "present", "amounts", "capped"];
const REMOTE_KEYS: [&str; 3] = ["dedupes", "reply", "tools"];

const CALL_AMOUNTS: [u64; 2] = [1200, 3400];
const APPROVAL_AMOUNTS: [u64; 2] = [71_000, 72_000];
/// Up to here a float holds every integer, so a gate in any language does.
const LARGEST_AMOUNT: u64 = 1 << 53;

/// A gate file that was read.
pub struct GateFile {
    pub(super) gate: Gate,
    pub(super) source: Source,
}

impl GateFile {
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        Self::parse(Source::read(path)?, path)
    }

    pub fn parse(source: Source, path: &Path) -> Result<Self, DocumentError> {
        Ok(Self { gate: source.parse(|root| gate(root, path))?, source })
    }
}

fn gate(root: &Node, file: &Path) -> Result<Gate, Problem> {
    if root.is_null() {
        return Err(Problem::whole("the file is empty")
            .hint("`ctrlrun init --gate` writes one to start from"));
    }
    let members = root.mapping("a gate file")?;
    if let Some((key, _)) = members.iter().find(|(key, _)| &*key.name == "actions") {
        return Err(
            Problem::new(key.at, "this is a policy, not a gate file").hint("leave `--gate` out")
        );
    }
    let fields = root.fields("a gate file", &KEYS)?;
    let cap = fields.nullable("cap").map(|node| amount(node, "cap")).transpose()?;
    let has_call = fields.nullable("call").is_some();
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let gate = Gate {
        name: match fields.nullable("name") {
            Some(name) => request::scalar(name, "name")?.into(),
            None => file.file_stem().unwrap_or_default().display().to_string(),
        },
        folder: folder.into(),
        start: fields
            .nullable("start")
            .map(|it| request::command(it, "start", Scope::Worker))
            .transpose()?,
        env: fields.nullable("env").map_or(Ok(Vec::new()), env)?,
        store: fields.nullable("store").map_or(Ok(StoreKind::None), store)?,
        mcp: fields.nullable("mcp").map(mcp).transpose()?,
        call: fields.nullable("call").map(|node| calls(node, cap)).transpose()?,
        approval: fields
            .nullable("approval")
            .map(|node| approval(node, cap, has_call))
            .transpose()?,
        cap,
        remote: fields.nullable("remote").map(remote).transpose()?.unwrap_or_default(),
    };
    check(&gate, root, &fields).map(|()| gate)
}

/// What no single key shows to be wrong.
fn check(gate: &Gate, root: &Node, fields: &Fields) -> Result<(), Problem> {
    let at = |key: &str, cause: &str, hint: &str| {
        let at = fields.member(key).map_or(root.at, |(key, _)| key.at);
        Err(Problem::new(at, cause).hint(hint))
    };
    let step = if gate.call.is_some() { "call" } else { "approval" };
    let has_tools = gate.requests().any(|it| matches!(it, Request::Tool { .. }));
    let has_http = gate.requests().any(|it| matches!(it, Request::Http { .. }));
    let has_server = matches!(gate.store, StoreKind::Postgres | StoreKind::Redis);
    let first =
        gate.call.as_ref().map(|it| &it.request).or(gate.approval.as_ref().map(|it| &it.ask));
    if first.is_none() {
        return at("", "the file describes no action", "add `call:`, `approval:` or both");
    }
    if has_tools && gate.mcp.is_none() {
        return at(
            step,
            "a step calls a tool, but `mcp` is missing",
            "add `mcp: /PATH` or `mcp: stdio`",
        );
    }
    if (has_tools || has_http) && gate.start.is_none() {
        return at(step, "`start` is missing", "add the command that starts one worker");
    }
    if (has_http || matches!(gate.mcp, Some(Mcp::Http(_)))) && !gate.listens() {
        let hint = "pass `{port}` in `start` or `env`, and have the worker listen there";
        return at("start", "a worker is never told its port", hint);
    }
    if has_server && !gate.uses(Placeholder::Store) {
        return at(
            "store",
            "a worker is never told its store",
            "pass `{store}` in `start` or `env`",
        );
    }
    if gate.store == StoreKind::None && gate.uses(Placeholder::Store) {
        return at(
            "store",
            "`{store}` is used, but there is no store",
            "say `store: postgres`, `redis` or `sqlite`",
        );
    }
    if gate.cap.is_some() && first.is_some_and(|it| !it.uses(Placeholder::Amount)) {
        return at(
            "cap",
            "a cap is on amounts, and the gate is sent none",
            "put `{amount}` in the request",
        );
    }
    Ok(())
}

fn env(node: &Node) -> Result<Vec<(String, Template)>, Problem> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(['=', '\0']);
    match node.mapping("env")?.iter().find(|(key, _)| !is_name(&key.name)) {
        Some((key, _)) => {
            Err(Problem::new(key.at, "this is no name of a variable").hint("write `NAME: value`"))
        }
        None => pairs(node, "env", Scope::Worker),
    }
}

fn store(node: &Node) -> Result<StoreKind, Problem> {
    if node.text("store").is_ok_and(|text| text.contains("://")) {
        let hint = "write `postgres` or `redis`, and give a server of your own with --store-url";
        return Err(node.problem("`store` names a kind of store, not a URL").hint(hint));
    }
    Ok(StoreKind::ALL[node.one_of("store", &StoreKind::ALL.map(StoreKind::name))?])
}

fn mcp(node: &Node) -> Result<Mcp, Problem> {
    match node.text("mcp")? {
        "stdio" => Ok(Mcp::Stdio),
        _ => path(node, "mcp", Scope::Worker)
            .map(Mcp::Http)
            .map_err(|it| it.hint("write `stdio`, or a path such as `/mcp`")),
    }
}

fn amount(node: &Node, what: &str) -> Result<u64, Problem> {
    let number = u64::try_from(node.at_least(what, 1)?).ok().filter(|it| *it <= LARGEST_AMOUNT);
    number.ok_or_else(|| node.not(what, &format!("at most {LARGEST_AMOUNT}")))
}

/// `cap` is that which these amounts are to fill.
fn amounts(
    within: &Node,
    fields: &Fields,
    usual: [u64; 2],
    cap: Option<u64>,
) -> Result<[u64; 2], Problem> {
    let (at, amounts) = match fields.nullable("amounts") {
        None if cap.is_none_or(|cap| cap / 16 >= usual[1]) => (within, usual),
        None => {
            let small = (cap.unwrap_or_default() / 24).max(1);
            (within, [small, small + small.div_ceil(2)])
        }
        Some(node) => match node.items("amounts", |it| amount(it, "an amount"))?[..] {
            [first, second] if first != second => (node, [first, second]),
            _ => {
                return Err(node
                    .problem("`amounts` takes two different amounts")
                    .hint("such as `[1200, 3400]`"));
            }
        },
    };
    if cap.is_some_and(|cap| amounts.iter().any(|it| *it >= cap)) {
        return Err(at
            .problem("the cap has no room for both amounts")
            .hint("give two `amounts` below the cap"));
    }
    Ok(amounts)
}

/// The step that names an action has to say which, or the remote could not know it.
fn naming_an_action(node: &Node, what: &str, extra: &[&str]) -> Result<Request, Problem> {
    let read = request(node, what, Scope::Step, extra)?;
    if !read.uses(Placeholder::Key) {
        let hint =
            "put `{key}` where the gate takes the action's id: the remote knows a call by it";
        return Err(node.problem(format!("`{what}` does not use `{{key}}`")).hint(hint));
    }
    Ok(read)
}

fn calls(node: &Node, cap: Option<u64>) -> Result<Calls, Problem> {
    const OWN: [&str; 2] = ["amounts", "keyed"];
    let request = naming_an_action(node, "call", &OWN)?;
    let fields = request::fields(node, "call", &OWN)?;
    let is_keyed = fields.nullable("keyed").map_or(Ok(true), |it| it.boolean("keyed"))?;
    Ok(Calls { request, amounts: amounts(node, &fields, CALL_AMOUNTS, cap)?, is_keyed })
}

fn approval(node: &Node, cap: Option<u64>, has_call: bool) -> Result<Approval, Problem> {
    let fields = node.fields("approval", &APPROVAL_KEYS)?;
    let asks = fields.required("ask")?;
    let ask = naming_an_action(asks, "ask", &["ticket"])?;
    let ticket =
        request::fields(asks, "ask", &["ticket"])?.nullable("ticket").map(pointer).transpose()?;
    let can_elicit = matches!(ask, Request::Tool { .. });
    let answer = |name: &str| {
        let Some(node) = fields.nullable(name) else { return Ok(None) };
        let read = request(node, name, Scope::Answer, &[])?;
        if matches!(read, Request::Elicit { .. }) && (!can_elicit || name == "present") {
            return Err(node
                .problem("`elicit` answers a tool's question")
                .hint("use it in `approve` or `deny`, with a `tool` in `ask`"));
        }
        if read.uses(Placeholder::Ticket) && ticket.is_none() {
            let hint = "add `ticket: /POINTER` to `ask`, a JSON pointer into its reply";
            return Err(node.problem("`{ticket}` is used, but `ask` takes none").hint(hint));
        }
        Ok(Some(read))
    };
    let elicit = |answer| Request::Elicit { answer, content: None };
    let approve = match answer("approve")? {
        Some(approve) => approve,
        None if can_elicit && ticket.is_none() => elicit(Elicitation::Accept),
        None => {
            return Err(node.problem("`approve` is missing").hint("add the step that says yes"));
        }
    };
    let is_elicited = matches!(approve, Request::Elicit { .. });
    let deny = answer("deny")?.or(is_elicited.then(|| elicit(Elicitation::Decline)));
    if is_elicited != matches!(deny, Some(Request::Elicit { .. })) {
        return Err(node
            .problem("only one of `approve` and `deny` uses `elicit`")
            .hint("use it in both, or in neither"));
    }
    let capped = fields.nullable("capped");
    let is_capped = capped.map(|it| it.boolean("capped")).transpose()?;
    let clash = match is_capped {
        Some(_) if cap.is_none() => {
            Some(("the file has no `cap`", "add `cap`, or remove `capped`"))
        }
        Some(false) if !has_call => {
            Some(("the cap would cover nothing", "remove `cap` and `capped`"))
        }
        Some(true) if !ask.uses(Placeholder::Amount) => {
            Some(("a cap is on amounts, and `ask` sends none", "put `{amount}` in the request"))
        }
        _ => None,
    };
    if let Some((at, (cause, hint))) = capped.zip(clash) {
        return Err(at.problem(cause).hint(hint));
    }
    let is_capped = is_capped.or((!has_call).then_some(true));
    let cap = cap.filter(|_| is_capped == Some(true));
    let (present, amounts) = (answer("present")?, amounts(node, &fields, APPROVAL_AMOUNTS, cap)?);
    Ok(Approval { ask, ticket, approve, deny, present, amounts, is_capped })
}

fn pointer(node: &Node) -> Result<String, Problem> {
    let text = node.text("ticket")?;
    if text.is_empty() || text.starts_with('/') {
        return Ok(text.into());
    }
    let meant = text.trim_start_matches(['$', '.']).replace('.', "/");
    Err(node.not("ticket", "a JSON pointer").hint(format!("did you mean `/{meant}`?")))
}

fn remote(node: &Node) -> Result<RemoteSettings, Problem> {
    let fields = node.fields("remote", &REMOTE_KEYS)?;
    let dedupes = fields.nullable("dedupes").map(|it| header_name(it.text("dedupes")?, it.at));
    let tools = fields
        .nullable("tools")
        .map(|it| it.items("tools", |it| Ok(it.non_blank("a tool")?.into())));
    Ok(RemoteSettings {
        dedupes: dedupes.transpose()?.map(str::to_lowercase),
        reply: fields.nullable("reply").map(|it| json(it, Scope::Reply)).transpose()?,
        tools: tools.transpose()?.unwrap_or_default(),
    })
}
