//! The link client, against a bridge that the test plays.

use tabwire_gateway::engine::{
    Browser, Failure, Finish, Head, Input, Join, PostResult, Presence, StreamId, UpstreamId,
};
use tabwire_protocol::link::{Frame, HEADER, Refused};

use crate::rig::{Rig, auto};

fn channel_stream(channel: &str, cursor: &str) -> Join {
    auto(&format!("/rt/app/key/sse?channel={channel}"), cursor)
}

fn answer_with_link(rig: &mut Rig, version: &str) -> UpstreamId {
    let (link, mut head) = (rig.last_fetch().id, Head::minimal());
    head.headers.push((HEADER.into(), version.into()));
    rig.handle(Input::Opened(link, head));
    rig.send(link, "link: 1 secret\n\n");
    link
}

fn send_to(rig: &mut Rig, link: UpstreamId, streams: &[StreamId], block: &str) {
    let frame = Frame::To { streams: streams.iter().map(|stream| stream.0).collect(), block: block.into() };
    rig.handle(Input::Chunk(link, &frame.encode()));
}

fn answer_post(rig: &mut Rig, result: PostResult) {
    rig.handle(Input::Posted(rig.posts.last().unwrap().0, result));
}

/// A link with one stream that is attached and greeted.
fn linked() -> (Rig, UpstreamId, StreamId) {
    let mut rig = Rig::default();
    let stream = rig.join(channel_stream("a", ""));
    let link = answer_with_link(&mut rig, "1");
    answer_post(&mut rig, PostResult::Done(vec![]));
    send_to(&mut rig, link, &[stream], "id: e-1\ndata: hello\n\n");
    (rig, link, stream)
}

#[test]
fn siblings_wait_for_the_probe_and_share_its_link_and_one_post() {
    let mut rig = Rig::default();
    let streams =
        [("a", ""), ("b", "e-7"), ("a", "")].map(|(channel, cursor)| rig.join(channel_stream(channel, cursor)));
    assert!(matches!(&rig.fetches[..], [probe] if probe.offers_link));
    let link = answer_with_link(&mut rig, "1");
    let [(_, changes)] = &rig.posts[..] else { panic!("one POST") };
    let attaches: Vec<_> = changes.attach.iter().map(|one| (&*one.query, one.last_event_id.as_deref())).collect();
    assert_eq!(attaches, [("channel=a", None), ("channel=b", Some("e-7")), ("channel=a", None)]);
    assert_eq!(changes.secret, "secret");

    send_to(&mut rig, link, &[streams[0], streams[2]], "data: x\n\n");
    assert_eq!(streams.map(|stream| rig.response(stream).text()), ["data: x\n\n", "", "data: x\n\n"]);
    assert_eq!((&rig.response(streams[0]).head, rig.fetches.len()), (&Some(Head::minimal()), 1));
}

#[test]
fn a_thousand_streams_take_two_posts() {
    let mut rig = Rig::default();
    (0..1000).for_each(|n| _ = rig.join(channel_stream(&n.to_string(), "")));
    answer_with_link(&mut rig, "1");
    answer_post(&mut rig, PostResult::Done(vec![]));
    assert_eq!(rig.posts.iter().map(|(_, changes)| changes.attach.len()).collect::<Vec<_>>(), [500, 500]);
    assert!(matches!(&rig.status().keys[..], [link] if (link.mode, link.streams, link.upstreams) == ("link", 1000, 1)));
}

#[test]
fn streams_with_different_headers_never_share_a_post() {
    let mut rig = Rig::default();
    for token in ["ann", "bob"] {
        let mut join = channel_stream("a", "");
        join.request.headers.push(("authorization".into(), token.into()));
        rig.join(join);
    }
    answer_with_link(&mut rig, "1");
    rig.wait(600);
    assert_eq!(rig.posts.iter().map(|(_, changes)| changes.attach.len()).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_refusal_reaches_its_own_stream_alone() {
    let (mut rig, _, first) = linked();
    let stream = rig.join(channel_stream("private-b", ""));
    let refused = Refused { stream: stream.0, status: 403, content_type: "application/json".into(), body: "{}".into() };
    answer_post(&mut rig, PostResult::Done(vec![refused]));
    rig.wait(5000);
    let headers = vec![("content-type".into(), "application/json".into())];
    assert_eq!(rig.response(stream).finish, Some(Finish::Answer { status: 403, headers, body: "{}".into() }));
    assert_eq!(rig.response(first).finish, None);
    assert_eq!(rig.posts.len(), 2, "there is nothing to detach");
}

#[test]
fn a_stream_that_left_is_detached_after_its_attach_is_answered_and_until_that_succeeds() {
    let (mut rig, link, first) = linked();
    let stream = rig.join(channel_stream("b", ""));
    rig.handle(Input::Left(stream));
    rig.wait(3000);
    assert_eq!(rig.posts.len(), 2);
    answer_post(&mut rig, PostResult::Done(vec![]));
    answer_post(&mut rig, PostResult::Failed);
    rig.wait(1500);
    assert_eq!(
        rig.posts[2..].iter().map(|(_, changes)| &changes.detach).collect::<Vec<_>>(),
        [&[stream.0], &[stream.0]]
    );

    rig.send(link, &format!("end: {}\n\n", first.0));
    assert_eq!((&rig.response(first).finish, rig.open()), (&Some(Finish::Close), vec![]));
}

#[test]
fn a_link_that_is_cut_gone_garbled_or_silent_is_replaced() {
    let faults: [fn(&mut Rig, UpstreamId); 4] = [
        |rig, link| rig.handle(Input::Over(link, Finish::Error)),
        |rig, _| answer_post(rig, PostResult::Status(404)),
        |rig, link| rig.send(link, "<html>\n\n"),
        |rig, _| {
            answer_post(rig, PostResult::Done(vec![]));
            rig.wait(10_500);
        },
    ];
    for fault in faults {
        let (mut rig, link, open) = linked();
        let unanswered = rig.join(channel_stream("b", ""));
        fault(&mut rig, link);
        assert_eq!((&rig.response(open).finish, &*rig.response(open).cursor()), (&Some(Finish::Close), "e-1"));
        assert_eq!(rig.response(unanswered).finish, None);
        assert!(rig.last_fetch().offers_link && rig.open() == [rig.fetches[1].id]);
    }
}

#[test]
fn a_post_that_fails_for_now_makes_its_reader_retry() {
    let (mut rig, _, _) = linked();
    let stream = rig.join(channel_stream("b", "e-1"));
    answer_post(&mut rig, PostResult::Status(502));
    assert_eq!((&rig.response(stream).finish, rig.response(stream).text()), (&Some(Finish::Close), ""));
}

#[test]
fn a_forbidden_post_falls_back_to_a_plain_stream() {
    let mut rig = Rig::default();
    rig.join(channel_stream("a", ""));
    answer_with_link(&mut rig, "1");
    answer_post(&mut rig, PostResult::Status(405));
    assert!(!rig.last_fetch().offers_link && rig.open() == [rig.fetches[1].id]);
    rig.answer(rig.fetches[1].id, "data: hello\n\n");
    rig.join(channel_stream("b", ""));
    assert!(rig.last_fetch().offers_link, "one stream's bad luck does not keep the next from a link");
}

#[test]
fn any_other_answer_to_a_probe_is_its_streams_stream_and_the_siblings_get_their_own() {
    let mut rig = Rig::default();
    let streams = ["a", "b", "b"].map(|channel| rig.join(channel_stream(channel, "")));
    let probe = answer_with_link(&mut rig, "2");
    rig.send(probe, "event: pusher:connection_established\ndata: {}\n\n");
    assert_eq!(rig.response(streams[0]).events(), ["{}"]);
    assert_eq!(rig.fetches.iter().map(|fetch| fetch.offers_link).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_temporary_error_in_place_of_the_link_does_not_send_the_siblings_out_plain() {
    let mut rig = Rig::default();
    ["a", "b", "c"].iter().for_each(|channel| _ = rig.join(channel_stream(channel, "")));
    rig.answer(rig.fetches[0].id, "retry: 1000\n\n");
    rig.handle(Input::Over(rig.fetches[0].id, Finish::Close));
    assert_eq!(rig.fetches.iter().map(|fetch| fetch.offers_link).collect::<Vec<_>>(), [true, true]);
}

#[test]
fn a_link_that_misses_two_heartbeats_is_dropped() {
    let mut rig = Rig::default();
    let stream = rig.join(channel_stream("a", ""));
    let (link, mut head) = (rig.last_fetch().id, Head::minimal());
    head.headers.extend([(HEADER.into(), "1".into()), ("tabwire-heartbeat".into(), "15".into())]);
    rig.handle(Input::Opened(link, head));
    rig.send(link, "link: 1 secret\n\n");
    answer_post(&mut rig, PostResult::Done(vec![]));
    send_to(&mut rig, link, &[stream], "id: e-1\ndata: hello\n\n");
    rig.wait(30_000);
    rig.send(link, ":\n\n");
    rig.wait(30_000);
    assert_eq!(rig.response(stream).finish, None);
    rig.wait(3500);
    assert_eq!((&rig.response(stream).finish, rig.open()), (&Some(Finish::Close), vec![]));

    rig.join(channel_stream("a", "e-1"));
    rig.join(channel_stream("b", "e-1"));
    rig.wait(9000);
    assert_eq!((rig.fetches.len(), rig.open().len()), (4, 1), "a probe on a dead connection is repeated");
    assert!(rig.fetches.iter().all(|fetch| fetch.offers_link));
}

#[test]
fn a_bad_gateway_before_a_bridge_makes_an_event_source_try_again() {
    for (browser, end) in [(Browser::Chromium, Finish::Error), (Browser::Firefox, Finish::Close)] {
        for (join, expected) in [(channel_stream("a", "e-1"), end), (auto("/not-a-bridge", "1"), Finish::Relay)] {
            let mut rig = Rig::new(browser);
            let stream = rig.join(join);
            rig.handle(Input::Failed(rig.last_fetch().id, Failure::Answered(502)));
            assert_eq!(rig.response(stream).finish, Some(expected));
        }
    }
}

#[test]
fn a_link_keeps_its_sessions_while_another_hidden_stream_can_resume() {
    let (mut rig, link, _) = linked();
    for client in ["", "1"] {
        rig.pages.insert(client.into(), Presence::Hidden);
    }
    for tab in 1..6 {
        rig.wait(3000);
        rig.join(Join { client: tab.to_string(), ..auto(&format!("/{tab}"), "7") });
    }
    rig.wait(1000);
    assert_eq!((rig.status().counters.turns, rig.open()[0]), (1, link));
}
