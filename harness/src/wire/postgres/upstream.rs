//! The proxy's connection to the real server, with the TLS that the user's URL asks for.

use std::io;
use std::time::Duration;

use ctrlrun_postgres::{Address, Patience, Socket, dial};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::Session;
use super::frames::{read_sized, sized};
use crate::wire::Upstream;
use crate::wire::proxy::Stream;

const SSL_REQUEST: [u8; 4] = 80_877_103_u32.to_be_bytes();
const GSS_REQUEST: [u8; 4] = 80_877_104_u32.to_be_bytes();
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint(pub Address);

impl Upstream for Endpoint {
    type Protocol = Session;

    async fn connect(&self, client: &mut TcpStream) -> io::Result<(Box<dyn Stream>, Session)> {
        let mut startup = read_sized(client).await?;
        while startup == SSL_REQUEST || startup == GSS_REQUEST {
            client.write_all(b"N").await?;
            startup = read_sized(client).await?;
        }
        let mut server = self.open().await?;
        server.write_all(&sized(&startup)).await?;
        server.flush().await?;
        Ok((server, Session::default()))
    }
}

impl Endpoint {
    async fn open(&self) -> io::Result<Box<dyn Stream>> {
        // Not `spawn_blocking`: the proxy's runtime would wait for that when it is dropped.
        let (address, (sender, dialled)) = (self.0.clone(), tokio::sync::oneshot::channel());
        let reach = move || drop(sender.send(dial(&address, &Patience::of(CONNECT_TIMEOUT))));
        std::thread::Builder::new().spawn(reach)?;
        let dialled = dialled.await.map_err(io::Error::other)?;
        let (socket, handshake) = dialled.map_err(io::Error::other)?;
        let stream: Box<dyn Stream> = match socket {
            Socket::Tcp(socket) => {
                socket.set_nonblocking(true)?;
                Box::new(TcpStream::from_std(socket)?)
            }
            Socket::Unix(socket) => {
                socket.set_nonblocking(true)?;
                Box::new(UnixStream::from_std(socket)?)
            }
        };
        match handshake {
            Some((config, name)) => {
                Ok(Box::new(TlsConnector::from(config).connect(name, stream).await?))
            }
            None => Ok(stream),
        }
    }
}
