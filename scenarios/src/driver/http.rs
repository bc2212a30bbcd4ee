//! Requests that an executor makes through the kernel's transport.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use ctrlrun_kernel::transport::{Client, Connection, Request};
use ctrlrun_kernel::{BoxError, block_on};

use crate::protocol::{HttpStep, Via};

#[derive(Default)]
pub struct Http {
    kept: HashMap<u16, Connection>,
    /// The transport adopts no sockets, so these ports are spoken to without it.
    foreign: HashSet<u16>,
}

impl Http {
    pub async fn run(&mut self, steps: &[HttpStep]) -> Result<(), BoxError> {
        let mut last = Ok(());
        for step in steps {
            last = self.request(step).await;
        }
        last
    }

    async fn request(&mut self, step: &HttpStep) -> Result<(), BoxError> {
        if step.via == Via::Foreign || self.foreign.contains(&step.port) {
            self.foreign.insert(step.port);
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, step.port))?;
            socket.write_all(b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}")?;
            return Ok(socket.read_exact(&mut [0])?);
        }
        let client = Client::new().with_timeout(Duration::from_millis(step.timeout_ms));
        let body = format!("{{}}{}", " ".repeat(step.padding));
        let request = Request::post(format!("http://127.0.0.1:{}/", step.port)).body(body)?;
        let reply = match step.via {
            Via::Kept => {
                self.kept.entry(step.port).or_insert(client.connection()).send(request).await?
            }
            Via::Thread => {
                let thread = std::thread::spawn(move || block_on(client.send(request)));
                thread.join().map_err(|_| "the thread panicked")??
            }
            Via::OneShot | Via::Foreign => client.send(request).await?,
        };
        if reply.status().is_success() { Ok(()) } else { Err(reply.status().to_string().into()) }
    }
}
