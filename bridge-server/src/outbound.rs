//! HTTP requests that the bridge makes to servers named in its configuration.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Making a client reads every certificate authority, so all apps share one, and a reload keeps it.
static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy().timeout(TIMEOUT).build()
});

/// Follows no redirect and uses no proxy, since its requests carry credentials.
pub fn client() -> Result<reqwest::Client> {
    Ok(CLIENT.as_ref()?.clone())
}

/// Gives the status and the body. An error never holds the URL, whose query may be signed.
pub async fn fetch(request: reqwest::RequestBuilder, max_bytes: usize) -> Result<(reqwest::StatusCode, Vec<u8>)> {
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= max_bytes, "the answer is larger than {max_bytes} bytes");
    }
    Ok((response.status(), body))
}
