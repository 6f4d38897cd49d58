//! One line for each request, written when its answer ends. It holds no query, and no header but `Host`.

use std::{net::IpAddr, time::Instant};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::{Method, header::HOST},
    response::Response,
};
use http_body_util::BodyExt;

use crate::{headers, path};

/// What nginx logs for a visitor that left before the answer began.
const VISITOR_LEFT: u16 = 499;

/// Is written on drop.
pub struct Entry {
    client: IpAddr,
    method: Method,
    host: String,
    path: String,
    start: Instant,
    status: u16,
    bytes: usize,
}

impl Entry {
    pub fn begin(request: &Request, client: IpAddr) -> Self {
        Self {
            client,
            method: request.method().clone(),
            host: headers::text(request.headers(), HOST).chars().take(path::SHOWN_BYTES).collect(),
            path: path::shown(request.uri().path()).into(),
            start: Instant::now(),
            status: VISITOR_LEFT,
            bytes: 0,
        }
    }

    pub fn follow(mut self, response: Response) -> Response {
        self.status = response.status().as_u16();
        response.map(|body| Body::new(body.inspect_frame(move |frame| self.count(frame.data_ref()))))
    }

    fn count(&mut self, data: Option<&Bytes>) {
        self.bytes += data.map_or(0, Bytes::len);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Self { client, method, host, path, start, status, bytes } = &*self;
        let ms = start.elapsed().as_millis() as u64;
        tracing::info!(target: "access", %client, %method, host, path, status, bytes, ms, "request");
    }
}
