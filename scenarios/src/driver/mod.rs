//! Our kernel behind the driver protocol. It is graded from outside like any other.

mod error_reply;
mod hooks;
mod http;
mod lanes;
mod limits;
mod operations;
mod records;
mod reply;
mod retention;
mod setup;

use std::io::{self, BufRead, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::Clock;
use ctrlrun_kernel::store::Store;
use ctrlrun_model::internal::protocol::{Capability, Kind, Op, Problem, Request};

pub(crate) use hooks::principal;
use lanes::Lanes;
use operations::Driver;
use reply::{Output, reply_line};
use setup::Setup;

/// What stands between the kernel and its store and clock. By default, nothing does.
///
/// Put a backend or a wrapper of your own here, and grade it with `ctrlrun verify --driver`.
pub trait Parts {
    /// The store to use, given the one that the grader's URL names.
    fn store(&self, opened: Arc<dyn Store>) -> Arc<dyn Store> {
        opened
    }

    /// The clock to use, given the one that the grader sets.
    fn clock(&self, injected: Arc<dyn Clock>) -> Arc<dyn Clock> {
        injected
    }

    /// Capabilities not to declare, such as `store_format` for a backend with tables of its own.
    fn lacks(&self) -> &[&str] {
        &[]
    }
}

impl Parts for () {}

/// Serves requests, one at a time, until `input` ends.
///
/// Scenarios with two calls in flight in one process need [`serve_concurrently`].
pub fn serve(parts: &dyn Parts, input: impl BufRead, output: impl Write) -> io::Result<()> {
    let (driver, output) = (Driver::default(), Mutex::new(output));
    let output = |line: &str| write_line(&output, line);
    let setup = Setup::new(parts, &driver, &[Capability::Nested]);
    read_requests(setup, input, &output, |request| output(&driver.reply(request, &output)))
}

/// As [`serve`], and takes several requests at once, so that it can declare `concurrent`.
///
/// For standard output, pass `std::io::stdout()` without locking it.
pub fn serve_concurrently(
    parts: &dyn Parts,
    input: impl BufRead,
    output: impl Write + Send,
) -> io::Result<()> {
    let (driver, output) = (Driver::default(), Mutex::new(output));
    let output = |line: &str| write_line(&output, line);
    let setup = Setup::new(parts, &driver, &[Capability::Concurrent, Capability::Nested]);
    thread::scope(|scope| {
        let mut lanes = Lanes::new(scope, &driver, &output);
        read_requests(setup, input, &output, |request| lanes.start(request))
    })
}

/// Serves `hello` and `open` here, since [`Parts`] cannot leave this thread, and passes on the rest.
fn read_requests(
    mut setup: Setup,
    mut input: impl BufRead,
    output: Output,
    mut pass_on: impl FnMut(Request) -> io::Result<()>,
) -> io::Result<()> {
    while let Some(line) = limits::read_line(&mut input)? {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let request: Request = match serde_json::from_slice(&line) {
            Ok(request) => request,
            Err(why) => {
                output(&refuse(&line, &why)?)?;
                continue;
            }
        };
        setup.driver.hooks.receive(&request);
        match &request.op {
            Op::Hello { .. } => output(&reply_line(request.id, || Ok(setup.hello())))?,
            Op::Open(open) => output(&reply_line(request.id, || setup.open(open)))?,
            _ => pass_on(request)?,
        }
    }
    Ok(())
}

/// Answers a request whose values are nested too deep to read. Any other bad line ends the driver.
fn refuse(line: &[u8], why: &serde_json::Error) -> io::Result<String> {
    #[derive(serde::Deserialize)]
    struct Numbered {
        id: u64,
    }
    match serde_json::from_slice(line) {
        Ok(Numbered { id }) if why.is_syntax() => {
            let why = format!("the request cannot be read (values nest 127 deep at most): {why}");
            Ok(reply_line(id, || Err(Problem::new(Kind::InvalidArgument, why).into())))
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("not a request: {why}"))),
    }
}

fn write_line(output: &Mutex<impl Write>, line: &str) -> io::Result<()> {
    let mut output = lock(output);
    output.write_all(line.as_bytes())?;
    output.flush()
}
