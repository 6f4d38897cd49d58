//! Beams' user token: a JWT that is signed with the app's secret.

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde::Deserialize;
use tabwire_common::refusal::{Cause, Result};

use super::audience::check_length;
use crate::account::Account;

/// A user whom the app's server has vouched for.
#[derive(Clone)]
pub struct User(pub(super) String);

#[derive(Deserialize)]
struct Claims {
    sub: String,
}

pub fn verify(token: &str, account: &Account) -> Result<User> {
    // Beams' server SDKs write this issuer whichever host they are pointed at.
    let issuer = format!("https://{}.pushnotifications.pusher.com", account.id);
    let mut validation = Validation::new(Algorithm::HS256);
    validation.set_issuer(&[&issuer]);
    validation.set_required_spec_claims(&["exp", "iss", "sub"]);

    let mut problem = "is not a JWT signed with the app's secret by HS256".to_owned();
    for secret in account.secrets() {
        let key = DecodingKey::from_secret(secret.expose().as_bytes());
        match key.and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation)) {
            Ok(token) => return check_length("a user id", &token.claims.sub).map(|()| User(token.claims.sub)),
            Err(error) => match error.kind() {
                ErrorKind::ExpiredSignature => problem = "has expired".into(),
                ErrorKind::InvalidIssuer => problem = format!("must have the issuer {issuer}"),
                ErrorKind::MissingRequiredClaim(claim) => problem = format!("lacks the claim {claim}"),
                _ => {}
            },
        }
    }
    Err(Cause::Unauthorized.because(format!("the user token {problem}")))
}
