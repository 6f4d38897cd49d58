//! The hub, its shards and their connections together, with no runtime, storage or network.

mod delivery;
mod presence;
mod rig;

use rig::{Client, Node, after, at, grant};
use tabwire_protocol::cursor::Cursor;

use super::DIRECT;
use crate::{
    config::Limits,
    connection::Resume,
    log::Follower,
    transport::{Format, Transport},
};

fn listen(node: &Node, resume: Resume) -> Client {
    let client = node.connect(Transport::Sse);
    client.open(DIRECT, Format::Envelope, vec![grant("news")], resume);
    client
}

fn numbers(through: u64) -> Vec<String> {
    (1..=through).map(|seq| seq.to_string()).collect()
}

#[test]
fn events_published_during_a_replay_follow_it() {
    let mut node = Node::new(0, Limits::default());
    node.publish("news", None);
    let mut client = listen(&node, after(0));
    node.publish("news", None);
    node.shards.tick();
    node.settle([&mut client]);
    node.publish("news", None);
    node.settle([&mut client]);
    let ids: Vec<_> = client.heard(DIRECT).into_iter().filter_map(|heard| heard.id).collect();
    assert_eq!(ids, [0, 1, 2, 3].map(|seq| at(seq).to_string()), "no heartbeat overtakes the replay");
    assert_eq!(client.story(DIRECT), numbers(3));
}

#[test]
fn a_stream_that_falls_further_behind_during_its_replay_goes_on_from_the_history() {
    let mut node = Node::new(0, Limits { backlog_bytes: 2000, ..Limits::default() });
    node.publish("news", None);
    let mut client = listen(&node, after(0));
    for _ in 2..=100 {
        node.publish("news", None);
        assert!(client.handle.lock().unwrap().connection().backlog_bytes() <= 2000);
    }
    node.settle([&mut client]);
    assert_eq!(client.story(DIRECT), numbers(100));
}

#[test]
fn a_reader_that_stops_is_closed_and_not_skipped() {
    let mut node = Node::new(0, Limits { backlog_bytes: 2000, ..Limits::default() });
    let mut stalled = listen(&node, Resume::Fresh);
    let mut healthy = listen(&node, Resume::Fresh);
    for _ in 1..=100 {
        node.publish("news", None);
        node.settle([&mut healthy]);
    }
    node.settle([&mut stalled]);
    assert!(stalled.is_closed && numbers(100).starts_with(&stalled.story(DIRECT)));
    assert_eq!(healthy.story(DIRECT), numbers(100));
}

#[test]
fn a_cursor_that_cannot_be_placed_gets_its_gap_with_the_greeting() {
    let foreign = Resume::After(Cursor { epoch: 2, seq: 0 }.into());
    for resume in [foreign, after(1), Resume::parse(Some("nonsense"))] {
        let mut node = Node::new(0, Limits::default());
        let mut client = listen(&node, resume.clone());
        node.turn();
        client.read();
        assert_eq!(client.story(DIRECT), ["gap"], "{resume:?}");
    }
}

#[test]
fn a_node_that_lost_its_place_closes_nobody_and_replays_unless_the_history_is_gone_too() {
    for (epoch, story) in [(1, numbers(2)), (2, vec!["gap".into()])] {
        let mut node = Node::new(0, Limits::default());
        let mut client = listen(&node, Resume::Fresh);
        node.store("news", None);
        node.store("news", None);
        node.hub.reset(Cursor { epoch, seq: 2 }, Vec::new());
        node.settle([&mut client]);
        assert_eq!((client.story(DIRECT), client.is_closed), (story, false));
    }
}

#[test]
fn a_stale_handle_does_not_name_the_next_user_of_its_slot() {
    let mut node = Node::new(0, Limits::default());
    let old = listen(&node, Resume::Fresh);
    old.handle.close();
    let mut clients = [listen(&node, Resume::Fresh), listen(&node, Resume::Fresh)];
    old.handle.close();
    node.publish("news", None);
    node.settle(&mut clients);
    assert_eq!(clients.map(|client| client.story(DIRECT)), [["1"], ["1"]]);
}

#[test]
fn streams_of_a_link_that_resume_from_different_cursors_are_sent_each_event_once() {
    let mut node = Node::new(0, Limits::default());
    (1..=9).for_each(|_| node.publish("news", None));
    let mut link = node.connect(Transport::Link);
    for id in 0..5 {
        link.open(id, Format::Envelope, vec![grant("news")], after(id.into()));
    }
    node.settle([&mut link]);
    (0..5).for_each(|id| assert_eq!(link.story(id), numbers(9)[id as usize..]));
    assert_eq!(String::from_utf8_lossy(&link.bytes).matches(r#""event":"e""#).count(), 9);
}
