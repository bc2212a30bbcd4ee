//! Loopback HTTP servers that misbehave, for the transport to run into.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

/// What a server does once a request has begun to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treats {
    Resets,
    /// Then takes a second connection, and answers it with success.
    ResetsOnce,
    Closes,
    Stalls,
    Garbles,
    /// Closes in the middle of its answer's body.
    BreaksOff,
    Answers(u16),
    /// Answers with this status and this JSON.
    Says(u16, &'static str),
    /// Answers with this status, and sends the caller on to this port.
    Redirects(u16, u16),
}

/// A port that takes one connection, or two. It stops listening before it answers.
pub struct HttpServer {
    pub port: u16,
    takes_two: bool,
    first_byte: Receiver<()>,
    got_a_byte: OnceLock<bool>,
    /// An open connection keeps the port from being given to another scenario's listener.
    kept: Arc<OnceLock<Vec<TcpStream>>>,
}

impl HttpServer {
    pub fn start(treats: Treats) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let ((arrived, first_byte), kept) = (mpsc::channel(), Arc::new(OnceLock::new()));
        let keeper = Arc::clone(&kept);
        thread::Builder::new().spawn(move || serve(listener, treats, &arrived, &keeper))?;
        let takes_two = treats == Treats::ResetsOnce;
        Ok(Self { port, takes_two, first_byte, got_a_byte: OnceLock::new(), kept })
    }

    /// A port at which nobody listens.
    pub fn absent() -> io::Result<Self> {
        // The called end of a connection holds the port once its listener is gone. The calling end's
        // would not do: a client can be given that one too, and is then connected to itself.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let caller = TcpStream::connect(listener.local_addr()?)?;
        let (port, (called, _)) = (listener.local_addr()?.port(), listener.accept()?);
        stop_listening(listener);
        let (first_byte, kept) = (mpsc::channel().1, Arc::new(vec![caller, called].into()));
        Ok(Self { port, takes_two: false, first_byte, got_a_byte: OnceLock::new(), kept })
    }

    /// Ask after the caller has finished: what it sent is then on its way to the server's thread.
    pub fn got_a_byte(&self) -> bool {
        *self
            .got_a_byte
            .get_or_init(|| self.first_byte.recv_timeout(Duration::from_secs(5)).is_ok())
    }

    pub fn takes_two(&self) -> bool {
        self.takes_two
    }

    /// Whether a byte came on a second connection too. The server has said so before it answers.
    pub fn got_another(&self) -> bool {
        self.got_a_byte() && self.first_byte.try_recv().is_ok()
    }
}

/// Closing it is not enough: a driver that is being started holds a copy until its exec.
fn stop_listening(listener: TcpListener) {
    let _ = TcpStream::from(std::os::fd::OwnedFd::from(listener)).shutdown(Shutdown::Both);
}

fn serve(
    listener: TcpListener,
    treats: Treats,
    arrived: &Sender<()>,
    kept: &OnceLock<Vec<TcpStream>>,
) -> io::Result<()> {
    let (mut stream, _) = listener.accept()?;
    if treats == Treats::ResetsOnce {
        stream.read_exact(&mut [0])?;
        let _ = arrived.send(());
        drop(stream);
        return serve(listener, Treats::Answers(200), arrived, kept);
    }
    stop_listening(listener);
    stream.read_exact(&mut [0])?;
    let _ = arrived.send(());
    let head = |status: u16, length: usize, more: &str| {
        let headers = format!("Content-Length: {length}\r\nConnection: close\r\n{more}");
        format!("HTTP/1.1 {status} Status\r\n{headers}\r\n")
    };
    let said = match treats {
        // Closing a socket with the rest of the request unread resets it.
        Treats::Resets | Treats::ResetsOnce => return Ok(()),
        Treats::Stalls | Treats::Closes => String::new(),
        Treats::Garbles => "no status line\r\n\r\n".into(),
        Treats::BreaksOff => head(200, 9, ""),
        Treats::Answers(status) => head(status, 0, ""),
        Treats::Says(status, body) => {
            let later = if matches!(status, 429 | 503) { "Retry-After: 0\r\n" } else { "" };
            head(status, body.len(), &format!("Content-Type: application/json\r\n{later}")) + body
        }
        Treats::Redirects(status, port) => {
            head(status, 0, &format!("Location: http://{}:{port}/\r\n", Ipv4Addr::LOCALHOST))
        }
    };
    stream.write_all(said.as_bytes())?;
    if matches!(treats, Treats::Closes | Treats::BreaksOff) {
        stream.shutdown(Shutdown::Write)?;
    }
    let _ = kept.set(vec![stream]);
    Ok(())
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        let listens = self.takes_two || self.got_a_byte.get() != Some(&true);
        if listens && self.kept.get().is_none() {
            // Wakes a thread that nobody came to.
            let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        }
    }
}
