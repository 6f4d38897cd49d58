//! NTLM and Negotiate sign in a connection, not a request: the app takes whatever comes next on it to be the same
//! person's. So from a visitor's first such request on, it has connections of its own, which close with the visitor's.

use std::{collections::VecDeque, net::IpAddr, sync::Arc};

use axum::http::{HeaderMap, Uri, header::AUTHORIZATION};
use parking_lot::Mutex;

use super::pool::Pool;

const SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Nego2", "Kerberos"];

/// How many one peer may have. The oldest makes way, and its visitor signs in again.
const SIGN_INS: usize = 4;

/// Those of one peer.
#[derive(Default)]
pub struct SignIns(Mutex<VecDeque<SignIn>>);

struct SignIn {
    app: Arc<Uri>,
    /// A proxy in front may send the requests of many visitors on one connection.
    client: IpAddr,
    pool: Arc<Pool>,
}

impl SignIns {
    /// The visitor's own pool for this app, if it has one or this request calls for one.
    pub(super) fn pool(&self, app: &Arc<Uri>, request: &HeaderMap, client: impl Fn() -> IpAddr) -> Option<Arc<Pool>> {
        let mut sign_ins = self.0.lock();
        if let Some(known) = sign_ins.iter().find(|known| known.app == *app && known.client == client()) {
            return Some(known.pool.clone());
        }
        let pool = is_handshake(request).then(Pool::private)?;
        sign_ins.push_front(SignIn { app: app.clone(), client: client(), pool: pool.clone() });
        sign_ins.truncate(SIGN_INS);
        Some(pool)
    }
}

/// Whether a request takes a step towards signing in its connection.
pub fn is_handshake(request: &HeaderMap) -> bool {
    let has_scheme = |line: &[u8], scheme: &str| {
        line.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    request.get_all(AUTHORIZATION).iter().any(|line| SCHEMES.iter().any(|scheme| has_scheme(line.as_bytes(), scheme)))
}
