//! What a gate file says. `docs/gates.md` gives the meaning of each key.

use std::path::PathBuf;

use super::{Json, Placeholder, Template};

#[derive(Clone, Debug)]
pub struct Gate {
    pub name: String,
    /// Where its commands run.
    pub folder: PathBuf,
    pub start: Option<Template>,
    pub env: Vec<(String, Template)>,
    pub store: StoreKind,
    pub mcp: Option<Mcp>,
    pub call: Option<Calls>,
    pub approval: Option<Approval>,
    pub cap: Option<u64>,
    pub remote: RemoteSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    Postgres,
    Redis,
    Sqlite,
    None,
}

impl StoreKind {
    pub const ALL: [Self; 4] = [Self::Postgres, Self::Redis, Self::Sqlite, Self::None];

    pub fn name(self) -> &'static str {
        ["postgres", "redis", "sqlite", "none"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub enum Mcp {
    Http(Template),
    Stdio,
}

/// An action that needs no approval.
#[derive(Clone, Debug)]
pub struct Calls {
    pub request: Request,
    pub amounts: [u64; 2],
    pub is_keyed: bool,
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub ask: Request,
    /// A JSON pointer into the reply to `ask`.
    pub ticket: Option<String>,
    pub approve: Request,
    pub deny: Option<Request>,
    pub present: Option<Request>,
    pub amounts: [u64; 2],
    /// Whether what is approved counts towards the cap. None if the file leaves that open.
    pub is_capped: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct RemoteSettings {
    /// In lower case.
    pub dedupes: Option<String>,
    pub reply: Option<Json>,
    pub tools: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Http {
        method: String,
        path: Template,
        headers: Vec<(String, Template)>,
        body: Body,
    },
    Run(Template),
    Tool {
        name: String,
        arguments: Json,
        headers: Vec<(String, Template)>,
    },
    /// The answer to the question that the tool of `ask` put.
    Elicit {
        answer: Elicitation,
        content: Option<Json>,
    },
}

#[derive(Clone, Debug)]
pub enum Body {
    None,
    Json(Json),
    Form(Vec<(String, Template)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Elicitation {
    Accept,
    Decline,
    Cancel,
}

impl Elicitation {
    pub const ALL: [Self; 3] = [Self::Accept, Self::Decline, Self::Cancel];

    pub fn name(self) -> &'static str {
        ["accept", "decline", "cancel"][self as usize]
    }
}

fn of_pairs(pairs: &[(String, Template)]) -> Vec<&Template> {
    pairs.iter().map(|(_, value)| value).collect()
}

impl Request {
    pub fn uses(&self, placeholder: Placeholder) -> bool {
        let templates = match self {
            Self::Http { path, headers, body, .. } => {
                let body = match body {
                    Body::None => Vec::new(),
                    Body::Json(json) => json.templates(),
                    Body::Form(fields) => of_pairs(fields),
                };
                [vec![path], of_pairs(headers), body].concat()
            }
            Self::Run(command) => vec![command],
            Self::Tool { arguments, headers, .. } => {
                [arguments.templates(), of_pairs(headers)].concat()
            }
            Self::Elicit { content, .. } => content.iter().flat_map(Json::templates).collect(),
        };
        templates.iter().flat_map(|it| it.placeholders()).any(|it| it == placeholder)
    }

    pub fn has_header(&self, wanted: &str) -> bool {
        matches!(self, Self::Http { headers, .. }
            if headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted)))
    }

    fn amount_names(&self) -> Vec<String> {
        match self {
            Self::Http { body: Body::Json(json), .. } | Self::Tool { arguments: json, .. } => {
                json.amount_names()
            }
            Self::Http { body: Body::Form(fields), .. } => (fields.iter())
                .filter(|(_, value)| value.only() == Some(Placeholder::Amount))
                .map(|(name, _)| name.clone())
                .collect(),
            _ => Vec::new(),
        }
    }
}

impl Approval {
    pub fn is_elicited(&self) -> bool {
        matches!(self.approve, Request::Elicit { .. })
    }

    /// Whether the step that runs the action says this again, so that it can say it differently.
    pub fn repeats(&self, placeholder: Placeholder) -> bool {
        let last = self.present.as_ref().unwrap_or(&self.approve);
        last.uses(placeholder) || (self.is_elicited() && self.ask.uses(placeholder))
    }
}

impl Gate {
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        let of_approval = self.approval.iter().flat_map(|it| {
            [Some(&it.ask), Some(&it.approve), it.deny.as_ref(), it.present.as_ref()]
        });
        self.call.iter().map(|call| &call.request).chain(of_approval.flatten())
    }

    pub fn uses(&self, placeholder: Placeholder) -> bool {
        let mut of_workers = self.start.iter().chain(of_pairs(&self.env));
        of_workers.any(|it| it.placeholders().any(|it| it == placeholder))
            || self.requests().any(|request| request.uses(placeholder))
    }

    /// Whether a worker is ready only once its port answers.
    pub fn listens(&self) -> bool {
        self.start.is_some() && self.uses(Placeholder::Port)
    }

    /// The names under which the remote may find an amount.
    pub(super) fn amount_names(&self) -> Vec<String> {
        let own = self.requests().flat_map(Request::amount_names);
        own.chain(["amount".into()]).map(|name| name.to_lowercase()).collect()
    }

    /// The tools that the remote lists.
    pub(super) fn tools(&self) -> Vec<String> {
        let called = self.requests().filter_map(|request| match request {
            Request::Tool { name, .. } if self.remote.tools.is_empty() => Some(name),
            _ => None,
        });
        let names: std::collections::BTreeSet<_> = called.chain(&self.remote.tools).collect();
        names.into_iter().cloned().collect()
    }
}
