//! Checks [`Framing`] against hyper. The fuzz target `chunked` runs the same check.

use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, Empty};
use hyper::{Request, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::chunked::Framing;

#[derive(Debug, Default, PartialEq)]
struct Reading {
    data: Vec<u8>,
    is_complete: bool,
}

/// `pieces` are a chunked body, or anything else, as it arrives before the connection closes.
pub async fn assert_agreement(pieces: &[&[u8]]) {
    let wire = pieces.concat();
    assert_eq!(by_framing(pieces), by_hyper(&wire).await, "{}", wire.escape_ascii());
}

fn by_framing(pieces: &[&[u8]]) -> Reading {
    let mut framing = Framing::ChunkSize;
    let mut unread = BytesMut::new();
    let mut data = Vec::new();
    let read = pieces.iter().try_for_each(|piece| {
        unread.extend_from_slice(piece);
        while let Some(decoded) = framing.decode(&mut unread)? {
            data.extend(decoded);
        }
        Ok(())
    });
    Reading { data, is_complete: read.and_then(|()| framing.close()).is_ok() }
}

async fn by_hyper(wire: &[u8]) -> Reading {
    let answer = [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", wire].concat();
    let (client, mut server) = duplex(answer.len());
    let (mut sender, connection) =
        http1::Builder::new().max_headers(1000).handshake(TokioIo::new(client)).await.unwrap();
    tokio::spawn(connection);
    let response = sender.send_request(Request::new(Empty::<Bytes>::new()));
    server.read_u8().await.unwrap();
    server.write_all(&answer).await.unwrap();
    server.shutdown().await.unwrap();

    let mut body = response.await.unwrap().into_body();
    let mut data = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return Reading { data, is_complete: false } };
        data.extend(frame.into_data().unwrap_or_default());
    }
    Reading { data, is_complete: true }
}
