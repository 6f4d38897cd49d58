//! Who may do what: Pusher's signatures, the identities that they vouch for, and the cross-site rules.

mod endpoint;
mod origin;
mod query;
mod request;
mod signer;

pub use endpoint::AuthEndpoint;
pub use origin::{Site, Viewer};
pub use query::SignedQuery;
pub use request::{ApiRequest, bearer};
pub use signer::{Grant, Proof, Signer};
