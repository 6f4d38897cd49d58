//! Whether a request is taken, and where its cursor comes from.

use tabwire_gateway::engine::{Browser, Decision, Failure, Finish, Input, Join, Resume, StreamId};
use tabwire_gateway::mark::Mark;

use crate::rig::{Rig, auto, fetched, numbered};

fn marked(mark: Mark) -> Join {
    Join { mark: Some(mark), date: 1000, ..auto("/", "") }
}

fn page_mark(cursor: &str) -> Mark {
    Mark::Page { id: "1000-a".into(), cursor: cursor.into() }
}

fn redirect_of(rig: &Rig, stream: StreamId) -> Option<Mark> {
    match &rig.response(stream).finish {
        Some(Finish::Redirect(url)) => Mark::split(url).1,
        other => panic!("no redirect: {other:?}"),
    }
}

#[test]
fn chromium_marks_an_event_source_and_resumes_it_from_storage() {
    let mut rig = Rig::new(Browser::Chromium);
    let unmarked = rig.join(auto("/", ""));
    let mark = redirect_of(&rig, unmarked).unwrap();
    let (first, upstream) = rig.connect(marked(mark.clone()), &format!("retry: 10\n{}", numbered([5])));
    rig.handle(Input::Over(upstream, Finish::Close));
    assert_eq!(rig.response(first).mark.as_deref(), mark.id());

    let second = rig.join(marked(mark));
    assert_eq!((&rig.loads[..], rig.fetches.len()), (&[second][..], 1));
    rig.handle(Input::Loaded(second, Some(rig.response(first).resume.clone())));
    rig.answer(rig.last_fetch().id, "");
    assert_eq!((&*rig.last_fetch().cursor, rig.response(second).text()), ("5", "retry: 10\n"));
}

#[test]
fn a_mark_with_no_stored_cursor_is_left_to_the_browser() {
    let mut rig = Rig::new(Browser::Chromium);
    let stream = rig.join(marked(Mark::Worker { id: "1-a".into() }));
    rig.handle(Input::Loaded(stream, None));
    assert_eq!(redirect_of(&rig, stream), Some(Mark::Native));
    assert_eq!((rig.ask(marked(Mark::Native)), rig.fetches.len()), (Decision::Leave, 0));
    assert_eq!(rig.status().counters.step_asides, 1);
}

#[test]
fn browsers_that_show_the_header_need_no_mark_and_no_storage() {
    for browser in [Browser::Firefox, Browser::WebKit] {
        let mut rig = Rig::new(browser);
        let (stream, _) = rig.connect(Join { last_event_id: Some("7".into()), ..marked(page_mark("3")) }, "");
        assert_eq!((&*rig.last_fetch().cursor, &rig.response(stream).mark, rig.loads.len()), ("7", &None, 0));
    }
}

#[test]
fn a_request_that_came_before_the_gateway_was_known_to_be_off_is_sent_round_again() {
    let mut rig = Rig::starting(Browser::Chromium);
    let stream = rig.join(auto("/", ""));
    rig.handle(Input::Enabled(false));
    assert_eq!((redirect_of(&rig, stream), rig.ask(auto("/", ""))), (None, Decision::Leave));
}

#[test]
fn the_page_scripts_cursor_reaches_an_event_source_before_the_browser_serves_it() {
    let mut rig = Rig::new(Browser::Chromium);
    rig.handle(Input::Enabled(false));
    let stream = rig.join(marked(page_mark("7")));
    assert!(rig.response(stream).text().starts_with("id: 7\n"));
    assert_eq!((rig.ask(marked(page_mark("7"))), rig.fetches.len()), (Decision::Leave, 0));
}

#[test]
fn only_a_servers_refusal_keeps_a_stream_from_being_reopened() {
    for (failure, is_wanted) in [(Failure::Unreachable, true), (Failure::Answered(401), false)] {
        let mut rig = Rig::new(Browser::Chromium);
        let stream = rig.join(marked(page_mark("")));
        rig.handle(Input::Loaded(stream, Some(Resume::default())));
        rig.handle(Input::Failed(rig.last_fetch().id, failure));
        assert_eq!(rig.engine.would_serve(None, "1000-a"), is_wanted);
    }
}

#[test]
fn the_browser_meets_a_cors_refusal_itself() {
    let mut rig = Rig::new(Browser::Chromium);
    let stream = rig.join(auto("/", "1"));
    rig.handle(Input::Failed(rig.last_fetch().id, Failure::Forbidden));
    assert_eq!(redirect_of(&rig, stream), Some(Mark::Native));
}

#[test]
fn a_url_with_a_password_is_left_to_the_browser_and_a_post_is_only_listed() {
    let mut rig = Rig::default();
    let (mut with_password, mut post) = (auto("/", ""), auto("/chat", ""));
    with_password.request.url = "http://ann:secret@a.test/".into();
    post.request.method = "POST".into();
    assert_eq!([rig.ask(with_password), rig.ask(post)], [Decision::Leave, Decision::Ignore]);
    let keys = rig.status().keys;
    assert_eq!((&*keys[0].url, &*keys[1].method), ("http://a.test/", "POST"));
    assert!(keys[1].advice.unwrap().contains("tabwire proxy"));
}

#[test]
fn chromium_keeps_a_request_whose_header_it_may_have_blanked() {
    for (name, is_left) in [("x-user", true), ("tracestate", false)] {
        let mut join = auto("/", "");
        join.request.headers.push((name.into(), String::new()));
        assert_eq!(Rig::new(Browser::Chromium).ask(join) == Decision::Leave, is_left);
    }
}

#[test]
fn chromium_serves_the_unmarked_streams_of_a_page_that_is_older_than_the_gateway() {
    let mut rig = Rig::new(Browser::Chromium);
    rig.handle(Input::EarlyPage(""));
    let stream = rig.join(auto("/", ""));
    assert_eq!((redirect_of(&rig, stream), rig.fetches.len()), (Some(Mark::Native), 0));
    rig.join(fetched(auto("/", "")));
    assert_eq!(rig.fetches.len(), 1);
}
