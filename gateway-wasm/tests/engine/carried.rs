//! Streams that the proxy carries.

use tabwire_gateway::engine::{Browser, Failure, Finish, Head, Input, Join, StreamId, UpstreamId};

use crate::rig::{Rig, auto, numbered, shared};

fn connect(rig: &mut Rig, join: Join, is_carried: bool) -> (StreamId, UpstreamId) {
    let stream = rig.join(Join { is_carried: true, ..join });
    let upstream = rig.last_fetch().id;
    rig.handle(Input::Opened(upstream, Head { is_carried, ..Head::minimal() }));
    (stream, upstream)
}

fn broadcast(rig: &mut Rig) {
    for number in 1..=3 {
        rig.open().into_iter().for_each(|upstream| rig.send(upstream, &numbered([number])));
        rig.wait(100);
    }
}

#[test]
fn each_keeps_its_own_request_and_takes_none_of_the_six() {
    let mut rig = Rig::default();
    let streams: Vec<_> = (0..20).map(|_| connect(&mut rig, auto("/", ""), true).0).collect();
    broadcast(&mut rig);
    rig.wait(60_000);
    assert!(streams.iter().all(|stream| rig.response(*stream).text() == numbered(1..=3)));
    let status = rig.status();
    assert_eq!((status.carried, status.keys[0].mode, rig.warnings.len()), (20, "exact", 0));
}

#[test]
fn a_share_rule_still_merges_and_so_does_the_default_where_the_proxy_did_not_carry() {
    for (join, is_carried) in [(shared("/", ""), true), (auto("/", ""), false)] {
        let mut rig = Rig::default();
        connect(&mut rig, join.clone(), is_carried);
        connect(&mut rig, join, is_carried);
        broadcast(&mut rig);
        assert_eq!(rig.open().len(), 1);
    }
}

#[test]
fn a_post_is_sent_once_whatever_the_rule_and_outlasts_a_reset() {
    let mut rig = Rig::default();
    let mut post = shared("/chat", "");
    post.request.method = "POST".into();
    post.request.like_event_source = false;
    let streams = [(); 2].map(|()| connect(&mut rig, post.clone(), true).0);
    rig.handle(Input::Reset);
    broadcast(&mut rig);
    assert_eq!((rig.open().len(), rig.fetches.len(), rig.engine.can_drain()), (2, 2, false));
    assert!(streams.iter().all(|stream| rig.response(*stream).text() == numbered(1..=3)));
}

#[test]
fn an_event_source_outlasts_an_app_that_is_down() {
    let mut rig = Rig::new(Browser::Firefox);
    let stream = rig.join(Join { is_carried: true, ..auto("/", "") });
    rig.handle(Input::Failed(rig.last_fetch().id, Failure::Unreachable));
    assert_eq!(rig.response(stream).finish, Some(Finish::Close));
}
