//! Loopback HTTP peers that misbehave, for the transport to run into.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

/// What a peer does once a request has begun to arrive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treats {
    Resets,
    Closes,
    Stalls,
    Answers(u16),
}

/// A port that takes one connection at most. It stops listening before it answers.
pub struct Peer {
    pub port: u16,
    first_byte: Receiver<()>,
    got_a_byte: OnceLock<bool>,
    /// An open connection keeps the port from being given to another scenario's listener.
    kept: Arc<OnceLock<Vec<TcpStream>>>,
}

impl Peer {
    pub fn start(treats: Treats) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let ((arrived, first_byte), kept) = (mpsc::channel(), Arc::new(OnceLock::new()));
        let keeper = Arc::clone(&kept);
        thread::spawn(move || serve(listener, treats, &arrived, &keeper));
        Ok(Self { port, first_byte, got_a_byte: OnceLock::new(), kept })
    }

    /// A port at which nobody listens.
    pub fn absent() -> io::Result<Self> {
        // The calling end of a connection holds a port, and does not listen at it.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let caller = TcpStream::connect(listener.local_addr()?)?;
        let (port, (called, _)) = (caller.local_addr()?.port(), listener.accept()?);
        let (first_byte, kept) = (mpsc::channel().1, Arc::new(vec![caller, called].into()));
        Ok(Self { port, first_byte, got_a_byte: OnceLock::new(), kept })
    }

    /// Ask after the caller has finished: what it sent is then on its way to the peer's thread.
    pub fn got_a_byte(&self) -> bool {
        *self
            .got_a_byte
            .get_or_init(|| self.first_byte.recv_timeout(Duration::from_secs(5)).is_ok())
    }
}

fn serve(
    listener: TcpListener,
    treats: Treats,
    arrived: &Sender<()>,
    kept: &OnceLock<Vec<TcpStream>>,
) -> io::Result<()> {
    let (mut stream, _) = listener.accept()?;
    // Closing it is not enough: a driver that is being started holds a copy until its exec.
    let _ = TcpStream::from(std::os::fd::OwnedFd::from(listener)).shutdown(Shutdown::Both);
    stream.read_exact(&mut [0])?;
    let _ = arrived.send(());
    match treats {
        // Closing a socket with the rest of the request unread resets it.
        Treats::Resets => return Ok(()),
        Treats::Stalls => {}
        Treats::Closes => stream.shutdown(Shutdown::Write)?,
        Treats::Answers(status) => {
            let head = "Content-Length: 0\r\nConnection: close";
            stream.write_all(format!("HTTP/1.1 {status} Status\r\n{head}\r\n\r\n").as_bytes())?;
        }
    }
    let _ = kept.set(vec![stream]);
    Ok(())
}

impl Drop for Peer {
    fn drop(&mut self) {
        if self.got_a_byte.get() != Some(&true) && self.kept.get().is_none() {
            // Wakes a thread that nobody came to.
            let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        }
    }
}
