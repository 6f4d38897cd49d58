//! Which routes hold connections, and whether they are carried: the table that an operator reads.

use std::{collections::BTreeMap, fmt, sync::Arc};

use axum::http::Method;
use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use serde::Serialize;

use super::reason::Reason;
use crate::path;

const MAX_ROWS: usize = 200;

/// A route, and the reason why its answers are not carried, if they are not.
type Heading = (Arc<str>, Option<Reason>);

#[derive(Debug, Default)]
pub struct Routes {
    rows: Mutex<BTreeMap<Heading, Row>>,
}

#[derive(Debug, Default)]
struct Row {
    /// Each open answer holds a clone.
    open: Arc<()>,
    total: u64,
}

/// Counts an answer as open until it is dropped.
pub struct Open {
    _row: Option<Arc<()>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RouteStatus {
    /// A method and a path, with `*` for each segment that looks like an id.
    pub route: String,
    pub carried: bool,
    pub reason: Option<&'static str>,
    pub open: usize,
    pub total: u64,
}

impl Routes {
    pub fn count(&self, route: &Arc<str>, reason: Option<Reason>) -> Open {
        let mut rows = self.rows.lock();
        let heading = (route.clone(), reason);
        if rows.len() >= MAX_ROWS && !rows.contains_key(&heading) {
            let idle = rows.iter().filter(|(_, row)| row.open() == 0).min_by_key(|(_, row)| row.total);
            let Some(idle) = idle.map(|(heading, _)| heading.clone()) else { return Open { _row: None } };
            rows.remove(&idle);
        }
        let row = rows.entry(heading).or_default();
        row.total += 1;
        Open { _row: Some(row.open.clone()) }
    }

    pub fn status(&self) -> Vec<RouteStatus> {
        let describe = |((route, reason), row): (&Heading, &Row)| RouteStatus {
            route: route.to_string(),
            carried: reason.is_none(),
            reason: reason.map(Reason::sentence),
            open: row.open(),
            total: row.total,
        };
        self.rows.lock().iter().map(describe).collect()
    }
}

impl Collector for Routes {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Answers that hold a connection and are not carried";
        let mut family = encoder.encode_descriptor("uncarried", help, None, MetricType::Gauge)?;
        for ((route, reason), row) in &*self.rows.lock() {
            let Some(reason) = reason else { continue };
            let labels = [("route", &**route), ("cause", reason.label())];
            family.encode_family(&labels)?.encode_gauge(&(row.open() as i64))?;
        }
        Ok(())
    }
}

impl Row {
    fn open(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }
}

/// Names a route as the page script does. A segment is an id if it is too long to be a word, or has a digit and is no
/// version.
pub fn name(method: &Method, path: &str) -> Arc<str> {
    let is_version = |segment: &str| segment.strip_prefix('v').is_some_and(|rest| rest.parse::<u64>().is_ok());
    let has_digit = |segment: &str| segment.bytes().any(|byte| byte.is_ascii_digit());
    let is_id = |segment: &str| segment.len() >= 20 || has_digit(segment) && !is_version(segment);
    let segments = path::shown(path).split('/').map(|segment| if is_id(segment) { "*" } else { segment });
    format!("{method:.20} {}", segments.collect::<Vec<_>>().join("/"), method = method.as_str()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_has_no_ids() {
        assert_eq!(&*name(&Method::GET, "/v2/chats/17/a-very-long-opaque-token/events"), "GET /v2/chats/*/*/events");
    }

    #[test]
    fn idle_rows_make_way_and_open_ones_stay() {
        let routes = Routes::default();
        let _open = routes.count(&"GET /open".into(), None);
        for index in 0..2 * MAX_ROWS {
            routes.count(&format!("GET /{index}").into(), Some(Reason::Unmarked));
        }
        let status = routes.status();
        assert_eq!(status.len(), MAX_ROWS);
        assert!(status.iter().any(|row| row.route == "GET /open" && row.open == 1));
    }
}
