//! Which notices become webhooks, under a paused clock.

use super::{
    START, added, endpoint, removed,
    rig::{Rig, pass},
};
use crate::{
    Config, Kind,
    webhook::endpoint::{Endpoint, Format},
};

async fn rig_with(format: Format) -> Rig {
    let rig = Rig::new(Config::default()).await;
    rig.add("all", format, 200).await;
    rig
}

fn choosing(id: &str, events: &[&str], channels: &[&str]) -> Endpoint {
    let owned = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.to_owned()).collect();
    Endpoint { events: owned(events), channels: owned(channels), ..endpoint(id, Format::Envelope) }
}

#[tokio::test(start_paused = true)]
async fn a_reload_sends_nothing_and_a_real_departure_comes_after_three_seconds() {
    let rig = rig_with(Format::Envelope).await;
    rig.add_endpoint(choosing("departures", &["channel_vacated"], &[]), 200).await;
    for kind in [Kind::ChannelOccupied, Kind::ChannelVacated, Kind::ChannelOccupied, Kind::ChannelVacated] {
        rig.observe("a", kind);
        pass(2.5).await;
    }
    pass(60.0).await;
    assert_eq!(rig.events("all"), ["channel_occupied a", "channel_vacated a"]);
    let [vacated] = rig.requests("departures").try_into().unwrap();
    assert_eq!(vacated.time.since(START).as_millis(), 10_500);
    assert_eq!(vacated.body["created_at"], "2026-01-01T00:00:07.500000Z");
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_those_who_do_not_return_have_departed() {
    let mut rig = rig_with(Format::Pusher).await;
    rig.observe("presence-a", Kind::ChannelOccupied);
    rig.observe("presence-a", added("user 7"));
    rig.observe("back", Kind::ChannelOccupied);
    rig.observe("left", Kind::ChannelOccupied);
    pass(2.0).await;
    rig.observe("left", Kind::ChannelVacated);
    pass(1.0).await;

    rig.crash().await;
    pass(1.0).await;
    rig.observe("back", Kind::ChannelOccupied);
    pass(60.0).await;
    let departures = ["channel_vacated left", "member_removed presence-a", "channel_vacated presence-a"];
    assert_eq!(rig.events("all")[4..], departures);
    let removal =
        rig.requests("all").into_iter().flat_map(|sent| sent.body["events"].as_array().unwrap().clone()).nth(5);
    assert_eq!(removal.unwrap()["user_id"], "user 7");
}

#[tokio::test(start_paused = true)]
async fn a_channel_reports_one_cache_miss_in_three_seconds() {
    let rig = rig_with(Format::Envelope).await;
    for channel in ["a", "a", "b", "a", "b"] {
        rig.observe(channel, Kind::CacheMiss);
        pass(1.0).await;
    }
    assert_eq!(rig.events("all"), ["cache_miss a", "cache_miss b", "cache_miss a"]);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_gets_only_the_types_and_channels_that_it_chose() {
    let rig = Rig::new(Config::default()).await;
    rig.add_endpoint(choosing("bans", &["user.*"], &["users", "private-*"]), 200).await;
    rig.add_endpoint(choosing("joins", &["member_added"], &[]), 200).await;
    for (channel, name) in [("users", "user.banned"), ("users-2", "user.a"), ("private-1", "user.b"), ("users", "x")] {
        rig.publish(channel, name).await;
        pass(1.0).await;
    }
    rig.observe("presence-a", added("7"));
    rig.observe("presence-a", removed("7"));
    pass(60.0).await;
    assert_eq!(rig.events("bans"), ["user.banned users", "user.b private-1"]);
    assert_eq!(rig.events("joins"), ["member_added presence-a"]);
}

#[tokio::test(start_paused = true)]
async fn a_published_event_cannot_pose_as_one_of_the_bridge() {
    let rig = rig_with(Format::Envelope).await;
    for name in ["member_added", "endpoint.disabled", "tabwire.dropped", "order"] {
        rig.publish("a", name).await;
    }
    pass(60.0).await;
    assert_eq!(rig.events("all"), ["order a"]);
}

#[tokio::test(start_paused = true)]
async fn a_users_connections_are_reported_only_to_endpoints_that_name_them() {
    let mut rig = rig_with(Format::Envelope).await;
    let names = ["tabwire:user_connected", "tabwire:user_disconnected"];
    rig.add_endpoint(choosing("users", &names, &["other"]), 200).await;
    let connected = || Kind::UserConnected { user_id: "user 7".into() };
    for kind in [connected(), Kind::UserDisconnected { user_id: "user 7".into() }, connected()] {
        rig.observe("", kind);
        pass(1.0).await;
    }
    rig.crash().await;
    pass(60.0).await;
    assert_eq!(rig.events("users"), names);
    assert_eq!(rig.requests("users")[1].body["data"]["user_id"], "user 7");
    assert_eq!(rig.events("all"), [""; 0]);
}
