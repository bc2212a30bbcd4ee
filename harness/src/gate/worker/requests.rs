//! How a step gets to a worker: as an HTTP request, an MCP call or a command.

use std::io::Read;
use std::sync::Arc;
use std::thread;

use ctrlrun_model::internal::StepId;
use serde_json::{Value, json};

use super::{GateWorker, cannot_run};
use crate::error::{Error, Result};
use crate::gate::client::http::{Failure, Outgoing};
use crate::gate::client::mcp::Headers;
use crate::gate::client::{MAX_REPLY, Response, shown};
use crate::gate::template::Values;
use crate::gate::{Body, Message, Request, StoreKind, Template};
use crate::process::Process;
use crate::wire::{Plan, Tracer};

impl GateWorker {
    /// Sends a request without waiting, and says it in words. `question` is what an elicitation answers.
    pub fn send(
        &mut self,
        id: StepId,
        (request, values): (&Request, &Values),
        question: Option<&Value>,
        plan: Option<Plan>,
    ) -> Result<String> {
        let filled = |pairs: &[(String, Template)]| -> Headers {
            pairs.iter().map(|(name, value)| (name.clone(), value.text(values))).collect()
        };
        if let Request::Run(command) = request {
            self.run(id, command, values, plan)?;
            return Ok(format!("runs {}", shown(&command.text(values).into())));
        }
        self.arm(plan)?;
        let running =
            self.running.as_ref().ok_or_else(|| Error::failed("the worker is not running"))?;
        let tool = match (request, &self.gate.approval) {
            (Request::Elicit { .. }, Some(approval)) => &approval.ask,
            _ => request,
        };
        match (tool, running.mcp.clone()) {
            (Request::Http { method, path, headers, body }, _) => {
                let (kind, text) = match body {
                    Body::None => (None, String::new()),
                    Body::Json(json) => (Some("application/json"), json.fill(values).to_string()),
                    Body::Form(fields) => {
                        let mut form = url::form_urlencoded::Serializer::new(String::new());
                        (
                            Some("application/x-www-form-urlencoded"),
                            form.extend_pairs(filled(fields)).finish(),
                        )
                    }
                };
                let (method, path) = (method.clone(), path.path(values));
                let words = format!(
                    "gets {method} {} {}",
                    shown(&path.as_str().into()),
                    shown(&text.as_str().into())
                );
                let length =
                    (method != "GET").then(|| ("content-length".into(), text.len().to_string()));
                let kind = kind.map(|kind| ("content-type".into(), kind.into()));
                let headers = kind.into_iter().chain(filled(headers)).chain(length).collect();
                let outgoing =
                    Outgoing { address: running.address, method, path, headers, body: text.into() };
                self.await_response(id, outgoing.send());
                Ok(words.trim_end().into())
            }
            (Request::Tool { name, arguments, headers }, Some(client)) => {
                let (arguments, headers) = (arguments.fill(values), filled(headers));
                let words = format!("{name} {}", shown(&arguments));
                let call = json!({"name": name, "arguments": arguments});
                let Request::Elicit { answer, content } = request else {
                    self.await_response(id, async move { client.call(call, &headers).await });
                    return Ok(format!("gets a call of {words}"));
                };
                let asked = (call, question.cloned().unwrap_or_default());
                let said = (*answer, content.as_ref().map(|content| content.fill(values)));
                self.await_response(id, async move { client.answer(asked, said, &headers).await });
                Ok(format!("gets `{}` for {words}", answer.name()))
            }
            _ => Err(Error::failed("the step needs `mcp`")),
        }
    }

    fn await_response(
        &self,
        id: StepId,
        response: impl Future<Output = std::result::Result<Response, Failure>> + Send + 'static,
    ) {
        let mailbox = self.mailbox.clone();
        self.runtime.spawn(async move {
            let _ =
                mailbox.send(Message::Response(id, response.await.map_err(|why| why.to_string())));
        });
    }

    fn arm(&mut self, plan: Option<Plan>) -> Result {
        let Some(plan) = plan else { return Ok(()) };
        self.release();
        self.tap.arm(plan);
        if self.gate.store == StoreKind::Sqlite {
            let processes = self.processes().flat_map(Process::tree).collect();
            self.tracer = Some(Tracer::attach(processes, Arc::clone(&self.tap))?);
        }
        Ok(())
    }

    /// The shell waits for its stdin to close, so that it can be traced from the start. It prints the
    /// exit code itself, since waiting for a process would take its stops from the tracer.
    fn run(
        &mut self,
        id: StepId,
        command: &Template,
        values: &Values,
        plan: Option<Plan>,
    ) -> Result {
        if self.tracer.is_none() {
            self.commands.retain_mut(|command| !command.has_ended());
        }
        let around = |script: &str| format!("read _; ({script}\n); printf '\\n%s' $?");
        let (process, stdin, stdout) =
            Process::spawn(&mut self.shell(command, values, around)).map_err(cannot_run)?;
        let (mailbox, stderr) = (self.mailbox.clone(), process.stderr());
        self.commands.push(process);
        self.arm(plan)?;
        drop(stdin);
        thread::Builder::new().spawn(move || {
            let mut said = Vec::new();
            let _ = stdout.take(MAX_REPLY as u64).read_to_end(&mut said);
            let (output, code) =
                said.split_at(said.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
            let code =
                str::from_utf8(code).ok().map(str::trim).filter(|it| it.parse::<u8>().is_ok());
            let response =
                code.map(|code| Response::of_command(code, output, &stderr.last_lines()));
            let response = response.ok_or_else(|| "the command was cut short".into());
            let _ = mailbox.send(Message::Response(id, response));
        })?;
        Ok(())
    }
}
