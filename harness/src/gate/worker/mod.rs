//! One of a gate's workers: its process, and its way to the store.

mod requests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use ctrlrun_model::internal::Worker;
use nix::sys::signal::Signal;
use tokio::runtime::Handle;

use super::client::mcp::Client;
use super::store::Store;
use super::template::Values;
use super::{Gate, Mailbox, Mcp, Message, Placeholder, Template};
use crate::cleanup::Watchdog;
use crate::error::{Error, Result};
use crate::port::Port;
use crate::process::Process;
use crate::wire::{Point, Proxy, Tap, Tracer};

/// With one of these, a Postgres client would go round the wire, or insist on TLS with it.
const BYPASSES: [&str; 5] =
    ["PGHOSTADDR", "PGSERVICE", "PGCHANNELBINDING", "PGREQUIREAUTH", "PGSSLNEGOTIATION"];

pub struct GateWorker {
    gate: Arc<Gate>,
    mailbox: Mailbox,
    runtime: Handle,
    values: Values,
    running: Option<Running>,
    /// Those of `run` steps, until they and all that they started have ended.
    commands: Vec<Process>,
    tracer: Option<Tracer>,
    pub tap: Arc<Tap>,
    pub proxy: Option<Proxy>,
    /// The last lines of a process that is gone.
    last_lines: Vec<String>,
}

struct Running {
    _watchdog: Watchdog,
    process: Process,
    _port: Port,
    address: SocketAddr,
    mcp: Option<Arc<Client>>,
}

impl GateWorker {
    /// `values` are those that all workers share.
    pub fn new(
        worker: Worker,
        (gate, store): (&Arc<Gate>, &Store),
        values: Values,
        (mailbox, runtime): (&Mailbox, &Handle),
    ) -> Result<Self> {
        let observer = mailbox.clone();
        let tap = Arc::new(Tap::new(move |statement, fault| {
            let _ = observer.send(Message::Statement(worker, statement.clone(), fault));
        }));
        let (proxy, url) = store.way(&tap)?;
        let values = values.with(Placeholder::Worker, worker.0 + 1).with(Placeholder::Store, url);
        let (gate, mailbox, runtime) = (Arc::clone(gate), mailbox.clone(), runtime.clone());
        let (running, commands, tracer, last_lines) = Default::default();
        Ok(Self {
            gate,
            mailbox,
            runtime,
            values,
            running,
            commands,
            tracer,
            tap,
            proxy,
            last_lines,
        })
    }

    fn shell(
        &self,
        template: &Template,
        values: &Values,
        around: impl Fn(&str) -> String,
    ) -> Command {
        let (mut command, (script, variables)) = (Command::new("/bin/sh"), template.script(values));
        command.arg("-c").arg(around(&script)).current_dir(&self.gate.folder).envs(variables);
        for name in BYPASSES {
            command.env_remove(name);
        }
        command.envs(self.gate.env.iter().map(|(name, value)| (name, value.text(values))));
        command
    }

    /// Starts its process, on a new port: a server need not be able to take its old one at once.
    pub fn spawn(&mut self, lease: u64) -> Result {
        let port = Port::reserve()?;
        let values = std::mem::take(&mut self.values);
        self.values = values.with(Placeholder::Port, port.number).with(Placeholder::Lease, lease);
        let Some(start) = &self.gate.start else { return Ok(()) };
        let is_stdio = matches!(self.gate.mcp, Some(Mcp::Stdio));
        let redirect = if is_stdio { "" } else { "exec >&2 </dev/null; " };
        let mut command = self.shell(start, &self.values, |script| format!("{redirect}{script}"));
        let (process, stdin, stdout) = Process::spawn(&mut command).map_err(cannot_run)?;
        let _watchdog = Watchdog::of_group(process.id(), Signal::SIGKILL)?;
        let mcp = is_stdio.then(|| Client::over_stdio(stdin, stdout).map(Arc::new)).transpose()?;
        for client in mcp.clone().into_iter() {
            self.runtime.spawn(async move { client.connect(&Vec::new()).await });
        }
        let address = (Ipv4Addr::LOCALHOST, port.number).into();
        self.running = Some(Running { _watchdog, process, _port: port, address, mcp });
        Ok(())
    }

    pub fn is_ready(&mut self) -> bool {
        let Some(running) = &mut self.running else { return self.gate.start.is_none() };
        if let Some(Mcp::Stdio) = self.gate.mcp {
            return running.mcp.as_ref().is_some_and(|client| client.is_connected());
        }
        if !self.gate.listens() {
            return true;
        }
        // A server that binds `localhost` may get either.
        let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let mut addresses =
            addresses.into_iter().map(|ip| SocketAddr::new(ip, running.address.port()));
        let answers =
            |it: &SocketAddr| TcpStream::connect_timeout(it, Duration::from_secs(1)).is_ok();
        let Some(address) = addresses.find(answers) else { return false };
        running.address = address;
        if let Some(Mcp::Http(path)) = &self.gate.mcp {
            running.mcp = Some(Arc::new(Client::over_http(address, path.path(&self.values))));
        }
        true
    }

    /// Whether it should have a process, and has none.
    pub fn is_gone(&mut self) -> bool {
        let is_needed = self.gate.listens() || self.gate.mcp.is_some();
        let Some(running) = &mut self.running else { return self.gate.start.is_some() };
        // Waiting for a traced process would take its stops from the tracer.
        is_needed && self.tracer.is_none() && running.process.has_ended()
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        let commands = self.commands.iter().filter(|command| !command.is_silent());
        self.running.iter().map(|running| &running.process).chain(commands)
    }

    /// Whether one of its threads can run.
    pub fn is_working(&self) -> bool {
        self.processes().any(Process::is_working)
    }

    pub fn last_lines(&self) -> Vec<String> {
        let of_commands = self.commands.last().into_iter().flat_map(Process::last_lines);
        let own =
            self.running.as_ref().map_or(self.last_lines.clone(), |it| it.process.last_lines());
        own.into_iter().chain(of_commands).collect()
    }

    /// SIGKILL, for all of it. What it had sent and the wire was holding is never delivered.
    pub fn kill(&mut self) {
        self.last_lines = self.last_lines();
        // The signal comes first, or a thread that is held would run on for a moment.
        self.processes().for_each(|process| process.signal(Signal::SIGKILL));
        (self.tracer, self.running) = (None, None);
        self.commands.clear();
        self.proxy.as_ref().map(Proxy::sever);
        self.tap.release();
    }

    /// Ends the plan and lets go what it holds. Says where it struck.
    pub fn release(&mut self) -> Option<Point> {
        let point = self.tap.disarm();
        self.tap.release();
        self.tracer = None;
        point
    }

    pub fn cancel_questions(&self) {
        for client in self.running.iter().filter_map(|running| running.mcp.clone()) {
            self.runtime.spawn(async move { client.cancel_questions().await });
        }
    }

    /// The worker's values, with those of a step.
    pub fn values(&self) -> Values {
        self.values.clone()
    }
}

impl Drop for GateWorker {
    fn drop(&mut self) {
        self.kill();
    }
}

fn cannot_run(why: std::io::Error) -> Error {
    Error::Failed(format!("cannot run the gate's command: {why}"))
}
