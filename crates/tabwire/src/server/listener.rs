//! Opens the listening sockets.

use std::{io, net::SocketAddr};

use tokio::net::{TcpListener, TcpSocket};

use crate::config::Listen;

/// Every client comes back within seconds of a restart.
const BACKLOG: u32 = 16_384;

/// One socket for each address that the name has, all on one port. There is at least one.
pub fn bind(listen: &Listen) -> io::Result<Vec<TcpListener>> {
    let mut addresses = listen.addresses()?.into_iter();
    let first = bind_address(addresses.next().ok_or(io::ErrorKind::AddrNotAvailable)?)?;
    let port = first.local_addr()?.port();
    let mut listeners = vec![first];
    for address in addresses {
        match bind_address(SocketAddr::new(address.ip(), port)) {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            // `localhost` is `::1` even on machines that have no IPv6.
            Err(error) => tracing::info!(%address, %error, "not listening on this address"),
        }
    }
    Ok(listeners)
}

fn bind_address(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these options, which spares each connection the system calls.
    socket.set_nodelay(true)?;
    // A peer that vanished would otherwise keep its presence for the quarter of an hour that TCP retries.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(std::time::Duration::from_secs(60)))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn accepted_sockets_inherit_the_options() {
        let listener = bind_address(([127, 0, 0, 1], 0).into()).unwrap();
        let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        assert!(stream.nodelay().unwrap());
        #[cfg(target_os = "linux")]
        assert!(socket2::SockRef::from(&stream).tcp_user_timeout().unwrap().is_some());
    }
}
