//! Message encryption for Web Push: RFC 8291, in a single record of RFC 8188's `aes128gcm`.

use aws_lc_rs::{
    aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    agreement::{self, ECDH_P256, ParsedPublicKey, PrivateKey, UnparsedPublicKey},
    error::Unspecified,
    hkdf::{HKDF_SHA256, Salt},
};

/// The largest body that every push service must take.
const RECORD_BYTES: u32 = 4096;
const PUBLIC_KEY_BYTES: usize = 65;
const HEADER_BYTES: usize = 16 + 4 + 1 + PUBLIC_KEY_BYTES;
const TAG_BYTES: usize = 16;
const LAST_RECORD: u8 = 2;
pub const MAX_PLAINTEXT_BYTES: usize = RECORD_BYTES as usize - HEADER_BYTES - TAG_BYTES - 1;

/// A browser's keys.
pub struct Recipient {
    public_key: [u8; PUBLIC_KEY_BYTES],
    auth: [u8; 16],
}

impl Recipient {
    pub fn new(public_key: &[u8], auth: &[u8]) -> Option<Self> {
        ParsedPublicKey::try_from(UnparsedPublicKey::new(&ECDH_P256, public_key)).ok()?;
        Some(Self { public_key: public_key.try_into().ok()?, auth: auth.try_into().ok()? })
    }

    pub fn encrypt(&self, plaintext: &[u8]) -> Result<Vec<u8>, Unspecified> {
        self.encrypt_with(&PrivateKey::generate(&ECDH_P256)?, rand::random(), plaintext)
    }

    fn encrypt_with(&self, sender: &PrivateKey, salt: [u8; 16], plaintext: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let sender_key = sender.compute_public_key()?;
        let sender_key: &[u8] = sender_key.as_ref();
        let recipient = UnparsedPublicKey::new(&ECDH_P256, &self.public_key);
        let key_info: [&[u8]; 3] = [b"WebPush: info\0", &self.public_key, sender_key];
        let secret = agreement::agree(sender, recipient, Unspecified, |shared| derive(&self.auth, shared, &key_info))?;
        let key = derive(&salt, &secret, &[b"Content-Encoding: aes128gcm\0"])?;
        let nonce = derive(&salt, &secret, &[b"Content-Encoding: nonce\0"])?;

        let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key[..16])?);
        let mut record = [plaintext, &[LAST_RECORD]].concat();
        key.seal_in_place_append_tag(Nonce::try_assume_unique_for_key(&nonce[..12])?, Aad::empty(), &mut record)?;
        Ok([&salt[..], &RECORD_BYTES.to_be_bytes(), &[PUBLIC_KEY_BYTES as u8], sender_key, &record].concat())
    }
}

/// HKDF's first block. A shorter output is the start of it.
fn derive(salt: &[u8], secret: &[u8], info: &[&[u8]]) -> Result<[u8; 32], Unspecified> {
    let mut output = [0; 32];
    Salt::new(HKDF_SHA256, salt).extract(secret).expand(info, HKDF_SHA256)?.fill(&mut output)?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use base64::Engine;

    use super::*;
    use crate::http::vapid::BASE64URL;

    const PUBLIC_KEY: &str = "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4";

    fn bytes(text: &str) -> Vec<u8> {
        BASE64URL.decode(text).unwrap()
    }

    fn recipient() -> Recipient {
        Recipient::new(&bytes(PUBLIC_KEY), &bytes("BTBZMqHH6r4Tts7J_aSIgg")).unwrap()
    }

    #[test]
    fn the_example_of_rfc_8291_comes_out_byte_for_byte() {
        let sender = bytes("yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw");
        let sender = PrivateKey::from_private_key(&ECDH_P256, &sender).unwrap();
        let salt = bytes("DGv6ra1nlYgDCS1FRnbzlw").try_into().unwrap();
        let body = recipient().encrypt_with(&sender, salt, b"When I grow up, I want to be a watermelon").unwrap();
        let expected = "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27ml\
            mlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8wEqKK6PBru3jl7A_yl95bQpu6cVPT\
            pK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN";
        assert_eq!(BASE64URL.encode(body), expected);
    }

    #[test]
    fn the_longest_message_just_fits_and_has_a_salt_and_key_of_its_own() {
        let [one, two] = [(); 2].map(|()| recipient().encrypt(&[b'x'; MAX_PLAINTEXT_BYTES]).unwrap());
        assert_eq!(one.len(), 4096);
        assert_ne!(one[..16], two[..16]);
        assert_ne!(one[21..HEADER_BYTES], two[21..HEADER_BYTES]);
    }

    #[test]
    fn a_point_off_the_curve_is_refused() {
        let mut key = bytes(PUBLIC_KEY);
        key[64] ^= 1;
        assert!(Recipient::new(&key, &[0; 16]).is_none());
    }
}
