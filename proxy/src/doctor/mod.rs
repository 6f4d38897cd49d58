//! `tabwire doctor`: visits a page through the site's front door, and says what would keep its streams from being
//! carried.

mod client;
mod hops;
mod page;
mod report;

use axum::http::{HeaderMap, Method};
pub use report::Report;
use url::Url;

use self::{client::Client, hops::Link, page::Page, report::Problem};
use crate::link;

/// `headers`, such as a session's cookie, go with each request to the page's origin.
pub async fn examine(page: Url, headers: HeaderMap) -> anyhow::Result<Report> {
    let mut report = Report::default();
    visit(&Client::new(&page, headers)?, page, &mut report).await;
    Ok(report)
}

/// Goes on past a problem for as long as there is something to try.
async fn visit(client: &Client, url: Url, report: &mut Report) -> Option<()> {
    let page = report.judge("The page loads.", Page::fetch(client, url).await)?;
    report.judge("It has the tag, and its policy lets the tag run.", page.admits_tag());
    let script = page.script();
    report.judge("The page script loads.", load(client, &script).await)?;
    let link_url = script.join(link::PATH).ok()?;
    report.judge("Its policy allows the link.", page.admits_link(&link_url));
    report.judge("Its policy allows the shared worker that holds the link.", page.admits_worker(&script));

    let link = Link::new(client, &link_url);
    let _open = report.judge("A link opens, and no hop holds its bytes back.", link.open().await)?;
    report.judge("Each of a link's requests reaches the same node.", link.check_affinity().await);
    if script.origin() == page.url.origin() {
        match link.check_mark(&page.url).await {
            Ok(false) => report.note("The app lets any site read this page, so the mark's way could not be tried."),
            tried => drop(report.judge("A marked request reaches the proxy.", tried)),
        }
    }
    let origin = script.origin().ascii_serialization();
    report.note(format!(
        "Carried, on {origin}: each EventSource and each request that asks for a stream, and any other fetch or \
         XMLHttpRequest once its route has held a connection."
    ));
    report.note(
        "Not carried: WebSockets, which need no help; downloads; what a worker opens; routes in proxy.streams.never; and \
         origins that are not behind the proxy.",
    );
    Some(())
}

async fn load(client: &Client, script: &Url) -> Result<(), Problem> {
    let mut response = client::send(client.request(Method::GET, script)).await?;
    let status = response.status();
    let text = client::read(&mut response).await?;
    if status.is_success() && String::from_utf8_lossy(&text).contains("tabwireSettings") {
        return Ok(());
    }
    Err(format!("{script} answers {status}, and not with the proxy's script. Route /_tabwire/ to the proxy."))
}
