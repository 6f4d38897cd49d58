//! VAPID (RFC 8292): how a push service knows that a message comes from the app that the browser subscribed to.

use std::{collections::HashMap, time::Duration};

use aws_lc_rs::{
    agreement::{ECDH_P256, PrivateKey},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::json;
use tabwire_common::{clock::Time, secret::Secret};
use url::Url;

use crate::error::{Error, Result};

/// Written without padding, and read with or without.
pub const BASE64URL: GeneralPurpose = GeneralPurpose::new(
    &alphabet::URL_SAFE,
    GeneralPurposeConfig::new().with_encode_padding(false).with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The RFC allows a day. Half of that leaves room for clocks that differ.
const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const REUSE_FOR: Duration = Duration::from_secs(6 * 60 * 60);
const MAX_CACHED_ORIGINS: usize = 256;

pub struct Vapid {
    pub public_key: String,
    key: EncodingKey,
    subject: String,
    /// The header for each push service's origin, and when it was signed.
    headers: Mutex<HashMap<String, (String, Time)>>,
}

/// In the form that `push.vapid_private_key` takes.
pub fn generate_key() -> Secret {
    let mut candidates = std::iter::repeat_with(rand::random::<[u8; 32]>);
    BASE64URL.encode(candidates.find(|key| key_pair(key).is_some()).expect("the candidates never end")).into()
}

/// Says what the subject must be, if it is not.
pub fn check_subject(subject: &str) -> Result<(), &'static str> {
    let url = Url::parse(subject).ok().filter(|_| !subject.contains(char::is_whitespace));
    let host = url.as_ref().and_then(|url| match url.scheme() {
        "https" => url.host_str(),
        "mailto" => url.path().rsplit_once('@').map(|(_, host)| host),
        _ => None,
    });
    let host = host.ok_or("a mailto: address or an https: URL, with no spaces, where push services reach you")?;
    match host.to_ascii_lowercase().trim_end_matches('.').rsplit_once('.') {
        None | Some((_, "localhost" | "local" | "invalid")) => {
            Err("at a public domain, or Apple's push service refuses every message")
        }
        Some(_) => Ok(()),
    }
}

/// The public key, and the pair in PKCS #8.
fn key_pair(private_key: &[u8]) -> Option<(String, EncodingKey)> {
    let public_key = PrivateKey::from_private_key(&ECDH_P256, private_key).ok()?.compute_public_key().ok()?;
    let public_key: &[u8] = public_key.as_ref();
    let pair = EcdsaKeyPair::from_private_key_and_public_key(&ECDSA_P256_SHA256_FIXED_SIGNING, private_key, public_key);
    Some((BASE64URL.encode(public_key), EncodingKey::from_ec_der(pair.ok()?.to_pkcs8v1().ok()?.as_ref())))
}

impl Vapid {
    pub fn new(private_key: &Secret, subject: &str) -> Result<Self> {
        let (public_key, key) =
            BASE64URL.decode(private_key.expose()).ok().and_then(|key| key_pair(&key)).ok_or(Error::Key)?;
        Ok(Self { public_key, key, subject: subject.into(), headers: Mutex::default() })
    }

    /// The value of the `Authorization` header.
    pub fn authorization(&self, endpoint: &Url, now: Time) -> Result<String> {
        let origin = endpoint.origin().ascii_serialization();
        let mut headers = self.headers.lock();
        if let Some((header, _)) = headers.get(&origin).filter(|(_, signed)| now.since(*signed) < REUSE_FOR) {
            return Ok(header.clone());
        }
        let claims = json!({ "aud": origin, "exp": (now + LIFETIME).0 / 1000, "sub": self.subject });
        let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &self.key).map_err(|_| Error::Key)?;
        let header = format!("vapid t={token}, k={}", self.public_key);
        if headers.len() >= MAX_CACHED_ORIGINS {
            headers.clear();
        }
        headers.insert(origin, (header.clone(), now));
        Ok(header)
    }
}
