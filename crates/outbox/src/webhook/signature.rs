//! An endpoint's secret and signatures, as Standard Webhooks defines them.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde::Serializer;
use sha2::Sha256;
use tabwire_common::secret::Secret;

const PREFIX: &str = "whsec_";

pub fn generate_secret() -> Secret {
    format!("{PREFIX}{}", STANDARD.encode(rand::random::<[u8; 32]>())).into()
}

/// A secret is serialised only where a field asks for it.
pub fn expose<S: Serializer>(secret: &Secret, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(secret.expose())
}

/// One entry of the `webhook-signature` header. `None` if the secret is not one of [`generate_secret`]'s.
pub fn sign(secret: &Secret, id: &str, timestamp: i64, body: &str) -> Option<String> {
    let key = STANDARD.decode(secret.expose().strip_prefix(PREFIX)?).ok()?;
    Some(format!("v1,{}", STANDARD.encode(hmac_sha256(&key, &format!("{id}.{timestamp}.{body}")))))
}

pub fn hmac_sha256(key: &[u8], text: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}
