//! Asks an app's own Pusher auth endpoint on behalf of a viewer whose `EventSource` cannot.

use tabwire_protocol::channel::ChannelName;
use url::Url;

use super::{Proof, Viewer};
use crate::{
    json,
    model::SocketId,
    outbound,
    refusal::{Cause, Result},
};

/// Far above a signature and its `channel_data`, so that a framework's error page is still read as a denial.
const MAX_ANSWER_BYTES: usize = 2 << 20;

pub struct AuthEndpoint {
    url: Url,
    client: reqwest::Client,
}

impl AuthEndpoint {
    pub fn new(url: Url) -> anyhow::Result<Self> {
        Ok(Self { url, client: outbound::client()? })
    }

    /// The caller still verifies the proof, so a page that answers 200 to everything admits nobody.
    pub async fn ask(&self, viewer: &Viewer, socket: SocketId, channel: &ChannelName) -> Result<Proof> {
        let request = (self.client.post(self.url.clone()))
            .headers(viewer.headers())
            .header("accept", "application/json")
            .form(&[("socket_id", &*socket.to_string()), ("channel_name", channel)]);
        let denied = |why: String| Cause::Forbidden.because(format!("the auth endpoint denied {channel}: {why}"));
        let fault = match outbound::fetch(request, MAX_ANSWER_BYTES).await {
            Ok((status, body)) => match status.as_u16() {
                200 => return json::parse("its answer", body).map_err(|_| denied("it sent no signature".into())),
                status @ (300..=399 | 401 | 403 | 419) => return Err(denied(format!("status {status}"))),
                status => format!("status {status}"),
            },
            Err(error) => format!("{error:#}"),
        };
        tracing::warn!(%channel, fault, "auth_endpoint failed");
        Err(Cause::BadGateway.because("the auth endpoint failed; the bridge's log has the cause"))
    }
}
