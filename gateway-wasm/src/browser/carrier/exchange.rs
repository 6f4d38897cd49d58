//! One stream's own request, and the turning of the proxy's answer back into the app's.

use js_sys::Array;
use tabwire_protocol::proxy_link::{Answer, header};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Headers, ReadableStream, Request, Response, Url};

use super::Fetched;
use super::stream::{Stream, network_error};
use crate::browser::js;

pub fn answer_of(response: &Response) -> Option<Answer> {
    Answer::parse(&header_of(response, header::ANSWER))
}

/// Sends the request as the page made it.
pub async fn direct(request: &Request) -> Result<Fetched, JsValue> {
    Ok(Fetched { response: send(request, &[], JsValue::UNDEFINED, JsValue::UNDEFINED).await?, is_carried: false })
}

/// Sends the request with the names of its link and its stream. `original` is the page's own object.
pub async fn carried(request: &Request, original: &Request, stream: Stream) -> Result<Fetched, JsValue> {
    let number = stream.id.to_string();
    let names = [[header::LINK, &stream.link.id], [header::STREAM, &number]];
    // A server before the proxy may redirect, or fail for want of the proxy. Only a GET can safely be sent again.
    let is_repeatable = request.method() == "GET";
    let redirect_mode = if is_repeatable { "manual".into() } else { JsValue::UNDEFINED };
    let hints = client_hints(original)?;
    let added: Vec<_> = hints.iter().map(|(name, value)| [name.as_str(), value]).chain(names).collect();
    let mut response = send(request, &added, redirect_mode, js::get(original, "cache")).await?;
    if answer_of(&response) == Some(Answer::Pending) {
        stream.link.until(&|receiver| receiver.is_answered(stream.id)).await;
        response = stream.link.request(&names[1..], JsValue::UNDEFINED, &stream.signal).await?;
        answer_of(&response).ok_or_else(network_error)?;
    }
    let answer = answer_of(&response);
    if answer == Some(Answer::Carried) {
        return Ok(Fetched { response: restore(&response, Some(&stream.into_body()?))?, is_carried: true });
    }
    stream.link.change(|receiver| receiver.forget(stream.id));
    let response = match answer {
        Some(Answer::Whole) => {
            let has_body = !matches!(response.status(), 204 | 205 | 304);
            restore(&response, response.body().as_ref().filter(|_| has_body))?
        }
        Some(Answer::Redirect) => redirect(request, &response)?,
        Some(_) => return Err(network_error()),
        None if is_repeatable && matches!(response.status(), 0 | 502) => return direct(request).await,
        None => response,
    };
    Ok(Fetched { response, is_carried: false })
}

/// The page's client hints, under names that a script may set.
fn client_hints(original: &Request) -> Result<Vec<(String, String)>, JsValue> {
    let mut hints: Vec<(String, String)> = js::from_js(original.headers().into())?;
    hints.retain(|(name, _)| name.starts_with(header::HINT_PREFIX));
    for (name, _) in &mut hints {
        name.insert_str(0, header::APP_PREFIX);
    }
    Ok(hints)
}

async fn send(request: &Request, added: &[[&str; 2]], redirect: JsValue, cache: JsValue) -> Result<Response, JsValue> {
    let headers = Headers::new_with_headers(&request.headers())?;
    headers.delete(header::EXPECT)?;
    for [name, value] in added {
        headers.set(name, value)?;
    }
    let init = js::object(&[
        ("headers", headers.into()),
        ("redirect", redirect),
        ("cache", cache),
        // Any option at all resets these two, unless they are given again.
        ("referrer", request.referrer().into()),
        ("referrerPolicy", js::get(request, "referrerPolicy")),
    ]);
    Ok(JsFuture::from(js::scope().fetch_with_request_and_init(request, &init)).await?.unchecked_into())
}

/// The response as the app sent it: without the proxy's headers, and with those that the proxy renamed.
fn restore(response: &Response, body: Option<&ReadableStream>) -> Result<Response, JsValue> {
    let headers = Headers::new_with_headers(&response.headers())?;
    headers.delete(header::ANSWER)?;
    if answer_of(response) == Some(Answer::Carried) {
        // These describe the empty answer that stood for the app's.
        headers.delete("cache-control")?;
        headers.delete("content-length")?;
    }
    for pair in Array::from(&response.headers()).iter() {
        let name = js::text(&pair, "0");
        if let Some(own_name) = name.strip_prefix(header::APP_PREFIX) {
            headers.delete(&name)?;
            headers.set(own_name, &js::text(&pair, "1"))?;
        }
    }
    let init = js::object(&[
        ("status", response.status().into()),
        ("statusText", response.status_text().into()),
        ("headers", headers.into()),
    ]);
    Response::new_with_opt_readable_stream_and_init(body, &init)
}

fn redirect(request: &Request, response: &Response) -> Result<Response, JsValue> {
    let location = header_of(response, &[header::APP_PREFIX, "location"].concat());
    let status = header_of(response, header::STATUS).parse().map_err(|_| network_error())?;
    Response::redirect_with_status(&Url::new_with_base(&location, &request.url())?.href(), status)
}

fn header_of(response: &Response, name: &str) -> String {
    response.headers().get(name).ok().flatten().unwrap_or_default()
}
