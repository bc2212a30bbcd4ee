//! A port for a child to listen on.

use std::io;
use std::net::{Ipv4Addr, TcpStream, UdpSocket};

/// It is below the ports that the system hands to clients, so none takes it before the child does.
pub struct Port {
    pub number: u16,
    /// The UDP port of that number keeps another grader on the machine from choosing it too.
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let reserve = |number| {
            let _reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            // Binding it to find out would not do: a child that is being started would hold a copy.
            TcpStream::connect((Ipv4Addr::LOCALHOST, number)).err()?;
            Some(Self { number, _reservation })
        };
        let mut numbers = std::iter::repeat_with(|| rand::random_range(10_100..15_000)).take(1000);
        numbers.find_map(reserve).ok_or_else(|| io::ErrorKind::AddrInUse.into())
    }
}
