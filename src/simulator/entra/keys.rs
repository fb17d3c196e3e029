//! The tenant's RS256 signing keys. Making one is slow, so none exists until it is needed.

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};
use uuid::Uuid;

#[derive(Default)]
pub struct SigningKeys {
    current: Option<Key>,
    previous: Option<Key>,
}

struct Key {
    id: String,
    pair: KeyPair,
}

impl SigningKeys {
    pub fn rotate(&mut self) {
        self.previous = self.current.take();
    }

    pub fn sign(&mut self, claims: &Value) -> String {
        let key = self.current.get_or_insert_with(Key::generate);
        let header = json!({ "typ": "JWT", "alg": "RS256", "kid": key.id });
        let [header, claims] = [&header, claims].map(|part| BASE64.encode(part.to_string()));
        let signed = format!("{header}.{claims}");
        let mut signature = vec![0; key.pair.public_modulus_len()];
        let random = SystemRandom::new();
        key.pair
            .sign(
                &RSA_PKCS1_SHA256,
                &random,
                signed.as_bytes(),
                &mut signature,
            )
            .expect("the buffer is as long as the modulus");
        format!("{signed}.{}", BASE64.encode(signature))
    }

    /// The JSON Web Key Set. Like Entra's, its keys name no algorithm.
    pub fn published(&mut self) -> Value {
        let current = &*self.current.get_or_insert_with(Key::generate);
        let keys = self.previous.iter().chain([current]).map(|key| {
            let public = key.pair.public_key();
            json!({
                "kty": "RSA",
                "use": "sig",
                "kid": key.id,
                "n": BASE64.encode(public.modulus().big_endian_without_leading_zero()),
                "e": BASE64.encode(public.exponent().big_endian_without_leading_zero()),
            })
        });
        json!({ "keys": keys.collect::<Value>() })
    }
}

impl Key {
    fn generate() -> Self {
        Self {
            id: Uuid::new_v4().simple().to_string(),
            pair: KeyPair::generate(KeySize::Rsa2048).expect("the system has randomness"),
        }
    }
}
