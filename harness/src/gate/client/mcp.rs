//! An MCP client for both eras of the protocol, over HTTP or a worker's stdin and stdout.
//!
//! A question that a tool puts is the reply to its call. In the modern era the answer repeats the
//! call. In the legacy one the call stays open, and the answer's reply is the call's result.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{ChildStdin, ChildStdout};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::http::{Failure, Outgoing, read, read_events};
use super::{MAX_REPLY, Response, document};
use crate::gate::Elicitation;
use crate::mutex::lock;

pub const MODERN: &str = "2026-07-28";
pub const LEGACY: &str = "2025-11-25";
/// A legacy server may leave a method that it does not know unanswered.
const TIME_TO_DISCOVER: Duration = Duration::from_secs(10);

pub type Headers = Vec<(String, String)>;

pub struct Client {
    transport: Transport,
    era: OnceCell<Era>,
    ids: AtomicU64,
    awaited: Arc<Awaited>,
    /// The legacy calls that wait for an answer, by the id of their question.
    asking: Mutex<Vec<(Value, Exchange)>>,
}

enum Transport {
    Http { address: SocketAddr, path: String },
    Stdio(std::sync::mpsc::Sender<String>),
}

enum Era {
    Modern,
    /// With the headers that each request carries.
    Legacy(Headers),
}

/// What comes back for one request.
struct Exchange {
    status: Option<u16>,
    session: Option<String>,
    messages: UnboundedReceiver<Value>,
}

/// The requests whose messages may come on a stream that all share. None once that has ended.
struct Awaited(Mutex<Option<Vec<Addressee>>>);

/// A request's id, and where its messages go.
type Addressee = (Value, UnboundedSender<Value>);

impl Awaited {
    /// A server's own request is taken to be about the latest of ours.
    fn route(&self, line: &[u8]) {
        let (message, mut awaited) = (document(line), lock(&self.0));
        let Some(awaited) = awaited.as_mut() else { return };
        awaited.retain(|(_, to)| !to.is_closed());
        let is_request = message.get("method").is_some();
        let found = awaited.iter().rfind(|(id, _)| is_request || *id == message["id"]);
        found.into_iter().for_each(|(_, to)| drop(to.send(message.clone())));
    }
}

/// Whether a reply is a question for a person.
pub fn is_question(message: &Value) -> bool {
    message["method"] == "elicitation/create" || message["result"]["resultType"] == "input_required"
}

impl Client {
    fn new(transport: Transport) -> Self {
        let (era, ids, asking) = Default::default();
        Self {
            transport,
            era,
            ids,
            asking,
            awaited: Arc::new(Awaited(Mutex::new(Some(Vec::new())))),
        }
    }

    pub fn over_http(address: SocketAddr, path: String) -> Self {
        Self::new(Transport::Http { address, path })
    }

    pub fn over_stdio(mut stdin: ChildStdin, stdout: ChildStdout) -> io::Result<Self> {
        let (outbox, lines) = std::sync::mpsc::channel::<String>();
        let client = Self::new(Transport::Stdio(outbox));
        let awaited = Arc::clone(&client.awaited);
        thread::Builder::new()
            .spawn(move || lines.iter().try_for_each(|line| stdin.write_all(line.as_bytes())))?;
        thread::Builder::new().spawn(move || {
            let (mut stdout, mut line) = (BufReader::new(stdout), Vec::new());
            while let Ok(1..) = (&mut stdout).take(MAX_REPLY as u64).read_until(b'\n', &mut line) {
                awaited.route(&std::mem::take(&mut line));
            }
            *lock(&awaited.0) = None;
        })?;
        Ok(client)
    }

    pub fn is_connected(&self) -> bool {
        self.era.initialized()
    }

    /// Learns the server's era, if that has not been done.
    pub async fn connect(&self, headers: &Headers) -> Result<(), Failure> {
        self.era(headers).await.map(drop)
    }

    async fn era(&self, headers: &Headers) -> Result<&Era, Failure> {
        self.era.get_or_try_init(|| self.negotiate(headers)).await
    }

    async fn negotiate(&self, headers: &Headers) -> Result<Era, Failure> {
        let discover = async {
            self.request(&Era::Modern, "server/discover", json!({}), headers)
                .await
                .ok()?
                .next()
                .await
        };
        let found = tokio::time::timeout(TIME_TO_DISCOVER, discover).await.ok().flatten();
        let versions = found.as_ref().and_then(|it| it["result"]["supportedVersions"].as_array());
        if versions.is_some_and(|all| all.contains(&MODERN.into())) {
            return Ok(Era::Modern);
        }
        let hello = json!({"protocolVersion": LEGACY, "capabilities": capabilities(), "clientInfo": info()});
        let mut exchange =
            self.request(&Era::Legacy(Vec::new()), "initialize", hello, headers).await?;
        let reply = exchange.next().await.unwrap_or_default();
        // The modern era needs no handshake, so the call itself will show what is wrong.
        let Some(version) = reply["result"]["protocolVersion"].as_str() else {
            return Ok(Era::Modern);
        };
        let mut own = vec![("mcp-protocol-version".into(), version.into())];
        own.extend(exchange.session.map(|id| ("mcp-session-id".into(), id)));
        let all = [own.clone(), headers.clone()].concat();
        self.post(json!({"method": "notifications/initialized"}), all.clone()).await?;
        self.listen(all).await;
        Ok(Era::Legacy(own))
    }

    /// Some legacy servers put their questions on a stream of their own.
    async fn listen(&self, mut headers: Headers) {
        let Transport::Http { address, path } = &self.transport else { return };
        headers.push(("accept".into(), "text/event-stream".into()));
        let (address, method, path) = (*address, "GET".into(), path.clone());
        let request = Outgoing { address, method, path, headers, body: Vec::new() };
        let (awaited, (tell, opened)) =
            (Arc::clone(&self.awaited), tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            let body = request.open().await?.into_body();
            let _ = tell.send(());
            let hear = |data: &[u8]| {
                awaited.route(data);
                true
            };
            read_events(body, hear).await
        });
        // A server may keep the head back until it has an event.
        let _ = tokio::time::timeout(Duration::from_millis(250), opened).await;
    }

    pub async fn call(&self, call: Value, headers: &Headers) -> Result<Response, Failure> {
        let exchange = self.request(self.era(headers).await?, "tools/call", call, headers).await?;
        self.conclude(exchange).await
    }

    /// Answers `question`, which was the reply to a call like `call`.
    pub async fn answer(
        &self,
        (mut call, question): (Value, Value),
        (answer, content): (Elicitation, Option<Value>),
        headers: &Headers,
    ) -> Result<Response, Failure> {
        let result = |request: &Value| {
            let mut result = json!({"action": answer.name()});
            if answer == Elicitation::Accept && request["params"]["mode"] != "url" {
                result["content"] = content.clone().unwrap_or_else(|| consent(request));
            }
            result
        };
        if let Some(asked) = question.get("result") {
            let requests = asked["inputRequests"].as_object().into_iter().flatten();
            call["inputResponses"] =
                requests.map(|(name, it)| (name.clone(), result(it))).collect();
            asked.get("requestState").into_iter().for_each(|it| call["requestState"] = it.clone());
            return self.call(call, headers).await;
        }
        let open = lock(&self.asking).extract_if(.., |(id, _)| *id == question["id"]).next();
        let message = json!({"id": question["id"], "result": result(&question)});
        let sent = self.post(message, self.headers(self.era(headers).await?, headers)).await?;
        match open {
            Some((_, exchange)) => self.conclude(exchange).await,
            None => Ok(Response::of_http(sent.status, "".into())),
        }
    }

    /// Cancels the questions that are still open, which may keep a server from other work.
    pub async fn cancel_questions(&self) {
        let (open, Some(era)) = (std::mem::take(&mut *lock(&self.asking)), self.era.get()) else {
            return;
        };
        for (id, _) in open {
            let message = json!({"id": id, "result": {"action": Elicitation::Cancel.name()}});
            let _ = self.post(message, self.headers(era, &Vec::new())).await;
        }
    }

    async fn conclude(&self, mut exchange: Exchange) -> Result<Response, Failure> {
        let message = exchange.next().await.ok_or("the stream ended with no result")?;
        let response = Response::of_http(exchange.status, message);
        if response.document.get("method").is_some() {
            lock(&self.asking).push((response.document["id"].clone(), exchange));
        }
        Ok(response)
    }

    fn headers(&self, era: &Era, given: &Headers) -> Headers {
        let own = match era {
            Era::Modern => vec![("mcp-protocol-version".into(), MODERN.into())],
            Era::Legacy(own) => own.clone(),
        };
        [own, given.clone()].concat()
    }

    async fn request(
        &self,
        era: &Era,
        method: &str,
        mut params: Value,
        given: &Headers,
    ) -> Result<Exchange, Failure> {
        let mut headers = self.headers(era, given);
        if matches!(era, Era::Modern) {
            headers.push(("mcp-method".into(), method.into()));
            headers.extend(params["name"].as_str().map(|name| ("mcp-name".into(), name.into())));
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": capabilities(),
                "io.modelcontextprotocol/clientInfo": info(),
            });
        }
        let id = self.ids.fetch_add(1, Ordering::Relaxed) + 1;
        self.post(json!({"id": id, "method": method, "params": params}), headers).await
    }

    async fn post(&self, mut message: Value, given: Headers) -> Result<Exchange, Failure> {
        message["jsonrpc"] = "2.0".into();
        let (to, messages) = unbounded_channel();
        if message.get("params").is_some() {
            let awaited = (message["id"].clone(), to.clone());
            lock(&self.awaited.0).as_mut().ok_or("its stdout has ended")?.push(awaited);
        }
        let (address, path) = match &self.transport {
            Transport::Http { address, path } => (*address, path.clone()),
            Transport::Stdio(outbox) => {
                outbox.send(format!("{message}\n")).map_err(|_| "its stdin is closed")?;
                return Ok(Exchange { status: None, session: None, messages });
            }
        };
        let mut headers = vec![
            ("content-type".into(), "application/json".into()),
            ("accept".into(), "application/json, text/event-stream".into()),
        ];
        headers.extend(given);
        let (method, body) = ("POST".into(), message.to_string().into());
        let (head, body) =
            Outgoing { address, method, path, headers, body }.open().await?.into_parts();
        let header =
            |name| head.headers.get(name).and_then(|it| it.to_str().ok()).map(String::from);
        let is_stream =
            header("content-type").is_some_and(|it| it.starts_with("text/event-stream"));
        tokio::spawn(async move {
            if is_stream {
                let hear =
                    |data: &[u8]| data.trim_ascii().is_empty() || to.send(document(data)).is_ok();
                let _ = read_events(body, hear).await;
            } else if let Ok(body) = read(body).await {
                let _ = to.send(document(&body));
            }
            to.send(Value::Null)
        });
        Ok(Exchange {
            status: Some(head.status.as_u16()),
            session: header("mcp-session-id"),
            messages,
        })
    }
}

impl Exchange {
    /// Its next result, error or question. A null marks the end of its own stream.
    async fn next(&mut self) -> Option<Value> {
        loop {
            let message = self.messages.recv().await.filter(|it| !it.is_null())?;
            if message.get("method").is_none() || is_question(&message) {
                return Some(message);
            }
        }
    }
}

fn capabilities() -> Value {
    json!({"elicitation": {"form": {}, "url": {}}})
}

fn info() -> Value {
    json!({"name": "ctrlrun", "version": env!("CARGO_PKG_VERSION")})
}

/// A form filled in as one who agrees would.
fn consent(request: &Value) -> Value {
    let fields = request["params"]["requestedSchema"]["properties"].as_object();
    let fill = |(name, field): (&String, &Value)| {
        let value = match field["type"].as_str() {
            Some("boolean") => true.into(),
            _ if field.get("default").is_some() => field["default"].clone(),
            _ if field["enum"].is_array() => field["enum"][0].clone(),
            Some("integer" | "number") => 1.into(),
            _ => "yes".into(),
        };
        (name.clone(), value)
    };
    Value::Object(fields.into_iter().flatten().map(fill).collect::<Map<_, _>>())
}
