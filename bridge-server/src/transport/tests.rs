//! Wires over in-memory sockets. The runtime has one thread, so nothing is written until a test waits.

use futures::FutureExt;
use tokio::io::{AsyncReadExt, DuplexStream, duplex};

use super::*;

const BACKLOG: usize = 8000;

async fn connect(socket_bytes: usize) -> (Arc<Outside>, Arc<Wire>, DuplexStream) {
    let outside = Outside::start(Limits { backlog_bytes: BACKLOG, ..Limits::default() }, Metrics::default());
    let (wire, (ours, mut theirs)) = (Pool::new(&outside, Transport::Sse).open().unwrap(), duplex(socket_bytes));
    wire.attach(Box::new(ours), b"H".into(), true);
    assert_eq!(theirs.read_u8().await.unwrap(), b'H');
    (outside, wire, theirs)
}

#[tokio::test]
async fn what_piled_up_leaves_as_one_chunk_however_little_the_socket_takes() {
    let (_, wire, mut reader) = connect(3).await;
    wire.send(["abcdefgh".into()]);
    wire.send(["ij".into(), "k".into()]);
    wire.end();
    wire.send(["too late".into()]);
    let mut text = String::new();
    reader.read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "b\r\nabcdefghijk\r\n0\r\n\r\n");
}

#[tokio::test]
async fn publishers_wait_for_the_sweeper_rather_than_overrun_a_reader_that_keeps_up() {
    let (outside, wire, _reader) = connect(1 << 20).await;
    for _ in 0..100 {
        outside.traffic.room().await;
        wire.send([vec![0; BACKLOG / 10].into()]);
    }
    assert_eq!(outside.metrics.slow_readers.get(), 0);
}

#[tokio::test]
async fn a_stalled_reader_holds_no_publisher_up_and_is_closed() {
    let (outside, wire, mut reader) = connect(1).await;
    wire.send(["more than the socket takes".into()]);
    reader.read_u8().await.unwrap();
    for _ in 0..100 {
        assert!(outside.traffic.room().now_or_never().is_some());
        wire.send([vec![0; BACKLOG / 10].into()]);
    }
    assert_eq!(outside.metrics.slow_readers.get(), 1);
    assert!(wire.closed().now_or_never().is_some());
}
