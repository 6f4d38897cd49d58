//! Who may do what: Pusher's signatures, the identities that they vouch for, and the cross-site rules.

mod endpoint;
mod identity;
mod origin;
mod query;
mod request;
mod signer;

pub use endpoint::AuthEndpoint;
pub use identity::{Info, Member, User, UserId};
pub use origin::{AllowedOrigin, Site, Viewer};
pub use query::SignedQuery;
pub use request::{ApiRequest, bearer};
pub use signer::{Grant, Proof, Signer};
