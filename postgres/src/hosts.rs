//! The servers that `host`, `hostaddr` and `port` list.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use crate::Error;
use crate::parameters::Parameters;

/// Where the common builds of Postgres keep their sockets.
const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/private/tmp", "/tmp"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name, an address, or the folder of a socket.
    pub name: String,
    /// It says where to connect, and leaves `name` only what a certificate has to bear.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address.map_or(self.name.clone(), |address| address.to_string()) {
            name if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}

pub fn list(parameters: &Parameters) -> Result<Vec<Host>, Error> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"]
        .map(|name| parameters.get(name).map_or(Vec::new(), |all| all.split(',').collect()));
    let count = names.len().max(addresses.len()).max(1);
    if [names.len(), addresses.len()].iter().any(|length| ![0, count].contains(length))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Error::settings(
            "`host`, `hostaddr` and `port` list different numbers of servers",
        ));
    }
    let host = |place: usize| {
        fn at<'a>(list: &[&'a str], place: usize) -> Option<&'a str> {
            list.get(place).or(list.first()).map(|it| it.trim()).filter(|it| !it.is_empty())
        }
        let port = at(&ports, place).map_or(Ok(5432), str::parse).map_err(|_| {
            Error::settings("the Postgres URL is malformed: a port is a number up to 65535")
        })?;
        let address: Option<IpAddr> = at(&addresses, place)
            .map(str::parse)
            .transpose()
            .map_err(|_| Error::settings("`hostaddr` takes numeric addresses"))?;
        let name = match (at(&names, place), address) {
            (Some(name), _) if name.starts_with('@') => {
                return Err(Error::settings(
                    "a `host` that is an abstract socket is not supported",
                ));
            }
            (Some(name), Some(address)) if name.starts_with('/') => address.to_string(),
            (Some(name), _) => name.to_owned(),
            (None, Some(address)) => address.to_string(),
            (None, None) => local(port).to_owned(),
        };
        Ok(Host { name, address, port })
    };
    (0..count).map(host).collect()
}

fn local(port: u16) -> &'static str {
    let has_socket = |folder: &&str| Path::new(&socket_path(folder, port)).exists();
    SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost")
}

pub fn socket_path(folder: &str, port: u16) -> String {
    format!("{folder}/.s.PGSQL.{port}")
}
