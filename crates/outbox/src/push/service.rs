//! The push services. Each has its own queue, so that one which is slow or made up delays no other.

use url::Url;

use crate::queue::PUSH_LOG;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Apple,
    Google,
    Microsoft,
    Mozilla,
    Other,
}

/// The device ids that sort strictly between the two.
pub struct IdRange {
    pub after: String,
    pub before: String,
}

impl IdRange {
    pub fn starting_after(after: &str) -> Self {
        Self { after: after.into(), before: "~".into() }
    }
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Apple, Self::Google, Self::Microsoft, Self::Mozilla, Self::Other];

    pub fn of_endpoint(endpoint: &Url) -> Self {
        // Another port of a real service would only time out, and hold up that service's queue.
        match endpoint.domain().filter(|_| endpoint.port().is_none()).unwrap_or_default() {
            "fcm.googleapis.com" => Self::Google,
            "updates.push.services.mozilla.com" => Self::Mozilla,
            host if host.ends_with(".push.apple.com") => Self::Apple,
            host if host.ends_with(".notify.windows.com") => Self::Microsoft,
            _ => Self::Other,
        }
    }

    pub fn of_device(id: &str) -> Self {
        Self::ALL.into_iter().find(|service| id.starts_with(&service.id_prefix())).unwrap_or(Self::Other)
    }

    pub fn of_queue(queue: &str) -> Self {
        Self::ALL.into_iter().find(|service| service.queue() == queue).unwrap_or(Self::Other)
    }

    /// It is stored in device ids and in the names of queues.
    fn name(self) -> &'static str {
        match self {
            Self::Apple => "apple",
            Self::Google => "google",
            Self::Microsoft => "microsoft",
            Self::Mozilla => "mozilla",
            Self::Other => "other",
        }
    }

    pub fn queue(self) -> String {
        format!("{PUSH_LOG}-{}", self.name())
    }

    /// How the ids of its devices start, so that they sort together in an audience.
    pub fn id_prefix(self) -> String {
        format!("web-{}-", self.name())
    }

    pub fn ids(self) -> IdRange {
        IdRange { after: self.id_prefix(), before: format!("{}~", self.id_prefix()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_own_host_shares_its_queue() {
        for (endpoint, service) in [
            ("https://fcm.googleapis.com:443/fcm/send/a", Service::Google),
            ("https://web.push.apple.com/a", Service::Apple),
            ("https://wns2-par02p.notify.windows.com/w/?token=a", Service::Microsoft),
            ("https://updates.push.services.mozilla.com/wpush/v2/a", Service::Mozilla),
            ("https://fcm.googleapis.com:444/a", Service::Other),
            ("https://fcm.googleapis.com.example/a", Service::Other),
            ("https://notpush.apple.com/a", Service::Other),
        ] {
            assert_eq!(Service::of_endpoint(&endpoint.parse().unwrap()), service, "{endpoint}");
            assert_eq!(Service::of_device(&format!("{}0f", service.id_prefix())), service);
        }
    }
}
