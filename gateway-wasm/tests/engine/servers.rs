//! Kinds of server.

use std::fmt::Display;

use crate::site::{Server, Step};

pub fn event(is_due: bool, data: impl Display) -> String {
    if is_due { format!("data: {data}\n\n") } else { String::new() }
}

fn tick(step: &Step) -> String {
    event(step.now.is_multiple_of(500), step.now / 500)
}

/// The broadcast's events with ids, and at first those after the request's cursor. There are none after `last`.
fn numbered(step: &Step, last: u64) -> String {
    let latest = step.now / 500;
    let unless_resumed = latest + u64::from(!step.now.is_multiple_of(500));
    let first = step.cursor.filter(|_| step.age == 0).map_or(unless_resumed, |cursor| cursor + 1);
    (first..=latest.min(last)).map(|n| format!("id: {n}\ndata: {n}\n\n")).collect()
}

fn hello(step: &Step) -> String {
    event(step.age == 0, "hello")
}

fn own(is_due: bool, step: &Step) -> String {
    event(is_due, format!("{} for {}", step.age, step.number))
}

pub const QUIET: Server = |step| Some(if step.age.is_multiple_of(5000) { ":\n".into() } else { String::new() });
pub const BROADCAST: Server = |step| Some(tick(step));
pub const GREETING: Server = |step| Some(hello(step) + &tick(step));
pub const NUMBERED: Server = |step| Some(hello(step) + &numbered(step, u64::MAX));
pub const GONE_QUIET: Server = |step| Some(hello(step) + &numbered(step, 4));
pub const GONE_QUIET_WITHOUT_IDS: Server = |step| Some(hello(step) + &event(step.now == 1000, "news"));
pub const SNAPSHOT: Server = |step| Some(own(step.age == 0, step) + &tick(step));
pub const CLOCK: Server = |step| Some(own(step.age.is_multiple_of(1000), step));
pub const CLOCK_WITH_IDS: Server = |step| {
    let id = if step.age.is_multiple_of(1000) { format!("id: {}\n", step.now) } else { String::new() };
    Some(id + &own(step.age.is_multiple_of(1000), step))
};
pub const COUNTER: Server = |step| Some(event(step.age.is_multiple_of(250), format!("count {}", step.age / 250)));
pub const EXPORT: Server = |step| (step.age <= 6000).then(|| own(step.age.is_multiple_of(6000), step));
pub const REPORT: Server = |step| Some(QUIET(step)? + &own(step.age == 150_000, step));
pub const SESSION: Server = |step| {
    Some(event(step.age == 0, format!("session-{:06}", step.number)) + &tick(step) + &own(step.age == 40_000, step))
};
pub const DIFFERS_LATE: Server = |step| Some(tick(step) + &own(step.now == 45_100, step));

/// Each of their connections gets something of its own, and gives no reason to think otherwise.
pub const PERSONAL: [(&str, Server); 10] = [
    ("an export", EXPORT),
    ("a report after minutes of silence", REPORT),
    ("a clock", CLOCK),
    ("a clock with ids", CLOCK_WITH_IDS),
    ("a counter", COUNTER),
    ("a snapshot", SNAPSHOT),
    ("a session", SESSION),
    ("a late answer", |step| (step.age < 6000).then(|| own(step.age >= 3500, step))),
    ("a long answer", |step| (step.age < 13_000).then(|| own(step.age.is_multiple_of(200), step))),
    ("a progress bar", |step| {
        let progress = event(step.age < 9000 && step.age.is_multiple_of(100), format!("{} done", step.age));
        (step.age <= 9000).then(|| progress + &own(step.age == 9000, step))
    }),
];

pub const COMMON: [(&str, Server); 7] = [
    ("silence", QUIET),
    ("a broadcast", BROADCAST),
    ("a greeting", GREETING),
    ("ids", NUMBERED),
    ("ids, and then silence", GONE_QUIET),
    ("one event, and then silence", GONE_QUIET_WITHOUT_IDS),
    ("a broadcast that differs late", DIFFERS_LATE),
];
