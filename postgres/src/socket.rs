//! A socket to one server, on which every wait has a deadline.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
#[cfg(unix)]
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use crate::hosts::Host;
use crate::tls::Encryption;
use crate::{Address, Error};

/// How often a wait looks up, to see whether it should go on.
const SLICE: Duration = Duration::from_millis(100);

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// When to give up a wait.
#[derive(Clone, Debug)]
pub struct Patience {
    silence: Duration,
    interrupted: Option<Arc<AtomicBool>>,
}

impl Patience {
    /// Once the server has been silent for this long.
    pub fn of(silence: Duration) -> Self {
        Self { silence, interrupted: None }
    }

    /// Or as soon as this flag is set.
    #[must_use]
    pub fn or_until(self, interrupted: Arc<AtomicBool>) -> Self {
        Self { interrupted: Some(interrupted), ..self }
    }

    pub(crate) fn lasting(&self, silence: Duration) -> Self {
        Self { silence, ..self.clone() }
    }

    /// Repeats a step for as long as it times out.
    fn wait<T>(&self, mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        // On Unix, `TimedOut` means that the connection is dead.
        let slice_ended = if cfg!(windows) { io::ErrorKind::TimedOut } else { WouldBlock };
        let began = Instant::now();
        loop {
            match step() {
                Err(error) if [Interrupted, WouldBlock, slice_ended].contains(&error.kind()) => {}
                done => return done,
            }
            if self.interrupted.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Err(io::Error::other("interrupted"));
            }
            if began.elapsed() > self.silence {
                let seconds = self.silence.as_secs();
                return Err(io::Error::other(format!("no answer came within {seconds} s")));
            }
        }
    }
}

/// An open socket.
#[derive(Debug)]
pub enum Socket {
    /// Over the network.
    Tcp(TcpStream),
    /// On this host.
    #[cfg(unix)]
    Unix(UnixStream),
}

/// A socket, and the TLS handshake that the server now expects on it, if any.
pub type Dialled = (Socket, Option<(Arc<ClientConfig>, ServerName<'static>)>);

/// Reaches the first server of an address, for a caller that will speak the protocol itself.
pub fn dial(address: &Address, patience: &Patience) -> Result<Dialled, Error> {
    dial_host(address, &address.hosts[0], address.tls.attempts[0], patience)
}

pub fn dial_host(
    address: &Address,
    host: &Host,
    encryption: Encryption,
    patience: &Patience,
) -> Result<Dialled, Error> {
    let mut patient = Patient { socket: connect(host, patience)?, patience: patience.clone() };
    if encryption == Encryption::Off || host.is_socket() {
        return Ok((patient.socket, None));
    }
    let mut answer = [0];
    patient.write_all(&SSL_REQUEST).and_then(|()| patient.read_exact(&mut answer))?;
    match answer {
        [b'S'] => {
            let name = ServerName::try_from(host.name.clone());
            let name =
                name.map_err(|_| Error::settings("no certificate can bear that host's name"))?;
            Ok((patient.socket, Some((address.tls.config(&address.parameters)?, name))))
        }
        [b'N'] if encryption == Encryption::IfOffered => Ok((patient.socket, None)),
        _ => Err(Error::Link("the server does not offer TLS".to_owned())),
    }
}

/// Neither a name's lookup nor a connect can be woken, so a thread does them and may be left behind.
fn connect(host: &Host, patience: &Patience) -> io::Result<Socket> {
    let (sender, receiver) = mpsc::channel();
    let (host, timeout) = (host.clone(), patience.silence);
    std::thread::Builder::new().spawn(move || sender.send(connect_here(&host, timeout)))?;
    patience.wait(|| receiver.recv_timeout(SLICE).map_err(|_| io::ErrorKind::WouldBlock)?)
}

fn connect_here(host: &Host, timeout: Duration) -> io::Result<Socket> {
    #[cfg(unix)]
    if host.is_socket() {
        let socket = UnixStream::connect(crate::hosts::socket_path(&host.name, host.port))?;
        socket.set_read_timeout(Some(SLICE)).and(socket.set_write_timeout(Some(SLICE)))?;
        return Ok(Socket::Unix(socket));
    }
    let places: Vec<SocketAddr> = match host.address {
        Some(address) => vec![(address, host.port).into()],
        None => (&*host.name, host.port).to_socket_addrs()?.collect(),
    };
    let each = timeout.div_f64(places.len().max(1) as f64);
    let none = Err(io::Error::other("the name has no address"));
    let socket = places.iter().fold(none, |earlier: io::Result<_>, place| {
        earlier.or_else(|_| TcpStream::connect_timeout(place, each))
    })?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(SLICE)).and(socket.set_write_timeout(Some(SLICE)))?;
    Ok(Socket::Tcp(socket))
}

/// A socket that blocks for as long as its patience lasts.
pub struct Patient {
    pub socket: Socket,
    pub patience: Patience,
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patience.wait(|| match &mut self.socket {
            Socket::Tcp(socket) => socket.read(buffer),
            #[cfg(unix)]
            Socket::Unix(socket) => socket.read(buffer),
        })
    }
}

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patience.wait(|| match &mut self.socket {
            Socket::Tcp(socket) => socket.write(bytes),
            #[cfg(unix)]
            Socket::Unix(socket) => socket.write(bytes),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
