//! An app's key and secret, and the `auth` strings that they make and check.

use std::fmt::Display;

use hex::FromHex;
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;
use tabwire_protocol::channel::{Access, ChannelName};

use crate::{
    config::AppConfig,
    model::{Member, SocketId, User},
    refusal::{Cause, Result},
    secret::Secret,
};

#[derive(Clone)]
pub struct Signer {
    pub(super) key: String,
    mac: Hmac<Sha256>,
    /// Accepted during a rotation, but never signed with.
    previous_mac: Option<Hmac<Sha256>>,
}

/// What a subscriber shows for a private or presence channel, and what an auth endpoint answers.
#[derive(Default, Deserialize)]
pub struct Proof {
    pub auth: Option<String>,
    pub channel_data: Option<String>,
}

/// A channel whose signature, if it needs one, has been checked.
#[derive(Clone, Debug)]
pub struct Grant {
    pub channel: ChannelName,
    pub member: Option<Member>,
}

impl Grant {
    /// Settles what depends on a sign-in: a user's own channel, and a presence identity that `channel_data` left out.
    pub fn for_user(mut self, user: Option<&User>) -> Result<Self> {
        let channel = &self.channel;
        match channel.access() {
            Access::User(_) if user.is_none_or(|user| user.channel != *channel) => {
                return Err(Cause::Forbidden.because(format!("{channel} needs a sign-in as that user")));
            }
            Access::Presence if self.member.is_none() => {
                let anonymous = || Cause::BadRequest.because(format!("{channel} needs channel_data, or a sign-in"));
                self.member = Some(user.ok_or_else(anonymous)?.member.clone());
            }
            _ => {}
        }
        Ok(self)
    }
}

impl Signer {
    pub fn new(key: &str, secret: &Secret) -> Self {
        Self { key: key.into(), mac: mac(secret), previous_mac: None }
    }

    pub fn of(app: &AppConfig) -> Self {
        Self { previous_mac: app.previous_secret.as_ref().map(mac), ..Self::new(&app.key, &app.secret) }
    }

    pub fn channel_auth(&self, socket: impl Display, channel: &ChannelName, channel_data: Option<&str>) -> String {
        self.auth(&channel_message(socket, channel, channel_data))
    }

    pub fn user_auth(&self, socket: impl Display, user_data: &str) -> String {
        self.auth(&user_message(socket, user_data))
    }

    pub fn grant(&self, socket: SocketId, channel: ChannelName, proof: &Proof) -> Result<Grant> {
        // Some SDKs send an empty string for a field that they do not have.
        let channel_data = proof.channel_data.as_deref().filter(|data| !data.is_empty());
        if channel.is_signed() {
            self.check(proof.auth.as_deref().unwrap_or_default(), &channel_message(socket, &channel, channel_data))?;
        }
        let member = channel_data.filter(|_| channel.is_presence()).map(Member::parse).transpose()?;
        Ok(Grant { channel, member })
    }

    pub fn user(&self, socket: SocketId, auth: &str, user_data: &str) -> Result<User> {
        self.check(auth, &user_message(socket, user_data))?;
        User::parse(user_data)
    }

    pub(super) fn sign(&self, message: &str) -> String {
        hex::encode(self.mac.clone().chain_update(message).finalize().into_bytes())
    }

    /// Compares in constant time.
    pub(super) fn verifies(&self, message: &str, signature: &str) -> bool {
        let Ok(signature) = <[u8; 32]>::from_hex(signature) else { return false };
        let mut macs = std::iter::once(&self.mac).chain(&self.previous_mac);
        macs.any(|mac| mac.clone().chain_update(message).verify_slice(&signature).is_ok())
    }

    fn auth(&self, message: &str) -> String {
        format!("{}:{}", self.key, self.sign(message))
    }

    fn check(&self, auth: &str, message: &str) -> Result<()> {
        let problem = match auth.split_once(':') {
            None => "auth is missing, or is not key:signature".into(),
            Some((key, _)) if key != self.key => "auth starts with another app's key".into(),
            Some((_, signature)) if self.verifies(message, signature) => return Ok(()),
            Some(_) => format!("auth has the wrong signature; expected the hex HMAC-SHA256 of {message}"),
        };
        Err(Cause::Forbidden.because(problem))
    }
}

fn mac(secret: &Secret) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret.expose().as_bytes()).expect("HMAC takes a key of any length")
}

fn channel_message(socket: impl Display, channel: &ChannelName, channel_data: Option<&str>) -> String {
    match channel_data {
        Some(data) => format!("{socket}:{channel}:{data}"),
        None => format!("{socket}:{channel}"),
    }
}

fn user_message(socket: impl Display, user_data: &str) -> String {
    format!("{socket}::user::{user_data}")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// The credentials of the examples in Pusher's documentation.
    pub fn signer() -> Signer {
        Signer::new("278d425bdf160c739803", &serde_json::from_str(r#""7ad3773142a6692b25b8""#).unwrap())
    }

    fn socket() -> SocketId {
        "1234.1234".to_owned().try_into().unwrap()
    }

    #[test]
    fn signatures_match_pushers_examples() {
        let private = signer().channel_auth(socket(), &"private-foobar".parse().unwrap(), None);
        assert!(private.ends_with(":58df8b0c36d6982b82c3ecf6b4662e34fe8c25bba48f5369f135bf843651c3a4"));
        let user = signer().user_auth(socket(), r#"{"id":"12345"}"#);
        assert!(user.ends_with(":4708d583dada6a56435fb8bc611c77c359a31eebde13337c16ab43aa6de336ba"));
    }

    #[test]
    fn a_signature_holds_for_one_socket_and_one_identity() {
        let channel: ChannelName = "presence-foobar".parse().unwrap();
        let data = r#"{"user_id":10}"#;
        let auth = signer().channel_auth(socket(), &channel, Some(data));
        let grant = |socket, auth: &str, data: &str| {
            let proof = Proof { auth: Some(auth.into()), channel_data: Some(data.into()) };
            signer().grant(socket, channel.clone(), &proof).map(|grant| grant.member.unwrap().id).map_err(|e| e.cause)
        };
        assert_eq!(grant(socket(), &auth, data), Ok("10".into()));
        assert_eq!(grant(SocketId::generate(), &auth, data), Err(Cause::Forbidden));
        assert_eq!(grant(socket(), &auth, r#"{"user_id":11}"#), Err(Cause::Forbidden));
        assert_eq!(grant(socket(), &auth[..auth.len() - 2], data), Err(Cause::Forbidden));
    }
}
