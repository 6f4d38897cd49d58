//! Opens the listening sockets, or takes those that the process was given.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::anyhow;
use listenfd::ListenFd;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::Listen;

/// Every client comes back within seconds of a restart.
const BACKLOG: u32 = 16_384;
/// How long a peer may acknowledge nothing. One that is silent is probed, so that a peer which vanished is noticed even
/// on a socket that nobody writes to, such as a proxied WebSocket's.
const SILENCE: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// The sockets of systemd's socket activation, or of the process that this one replaces. Mostly there are none.
pub fn inherit() -> io::Result<Vec<TcpListener>> {
    let mut inherited = ListenFd::from_env();
    let mut listeners = Vec::new();
    for index in 0..inherited.len() {
        let Some(listener) = inherited.take_tcp_listener(index)? else { continue };
        set_options(SockRef::from(&listener))?;
        listener.set_nonblocking(true)?;
        listeners.push(TcpListener::from_std(listener)?);
    }
    Ok(listeners)
}

/// One socket for each address that the name has, all on one port. There is at least one.
pub fn bind(listen: &Listen) -> anyhow::Result<Vec<TcpListener>> {
    bind_all(listen).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "cannot listen on {listen}: {error}; another program, perhaps the demo, has that port. \
             Choose another with --listen HOST:PORT"
        ),
        _ => anyhow!("cannot listen on {listen}: {error}"),
    })
}

fn bind_all(listen: &Listen) -> io::Result<Vec<TcpListener>> {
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
    set_options(SockRef::from(&socket))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Accepted sockets inherit these options, which spares each connection the system calls.
fn set_options(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(SILENCE).with_interval(PROBE_INTERVAL))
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
        let socket = SockRef::from(&stream);
        assert!(socket.keepalive().unwrap());
        #[cfg(target_os = "linux")]
        assert_eq!(
            (socket.tcp_keepalive_time().unwrap(), socket.tcp_user_timeout().unwrap()),
            (SILENCE, Some(SILENCE))
        );
    }
}
