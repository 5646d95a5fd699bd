//! The server's side of SCRAM (RFC 5802), as Kafka has it: no channel binding and no SASLprep.
//!
//! [`Greeting::parse`] reads the client's first message, [`Greeting::challenge`] answers it, and
//! [`Challenge::verify`] checks the proof that comes back.

use std::fmt;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

/// Kafka's default, and the least that its clients accept.
pub const ITERATIONS: u32 = 4_096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Sha256,
    Sha512,
}

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Sha512, Self::Sha256];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    pub fn key_bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn hmac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), message).as_ref().into()
    }

    fn hash(self, message: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), message).as_ref().into()
    }
}

/// A salt made of `seed`. Real and decoy salts both come from here, and so look alike.
pub fn salt(seed: &[u8]) -> Vec<u8> {
    Mechanism::Sha256.hash(seed)
}

/// What a server keeps of a password: enough to check a proof, but not to make one.
#[derive(Clone)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl Credential {
    pub fn derive(mechanism: Mechanism, password: &str, salt: &[u8]) -> Self {
        Self::derive_in(ITERATIONS, mechanism, password, salt)
    }

    /// For a client that sends the password itself. It takes milliseconds.
    pub fn fits(&self, mechanism: Mechanism, password: &str) -> bool {
        let given = Self::derive_in(self.iterations, mechanism, password, &self.salt);
        given.stored_key.ct_eq(&self.stored_key).into()
    }

    fn derive_in(iterations: u32, mechanism: Mechanism, password: &str, salt: &[u8]) -> Self {
        let mut salted = vec![0; mechanism.key_bytes()];
        let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(mechanism.algorithms().1, rounds, salt, password.as_bytes(), &mut salted);
        Self {
            salt: salt.into(),
            iterations,
            stored_key: mechanism.hash(&mechanism.hmac(&salted, b"Client Key")),
            server_key: mechanism.hmac(&salted, b"Server Key"),
        }
    }

    /// For a user who does not exist. It fits no password, and without `secret` a client cannot
    /// tell it from a real one.
    pub fn decoy(mechanism: Mechanism, secret: &[u8], user: &str) -> Self {
        let no_key = vec![0; mechanism.key_bytes()];
        Self {
            salt: salt(&Mechanism::Sha256.hmac(secret, user.as_bytes())),
            iterations: ITERATIONS,
            stored_key: no_key.clone(),
            server_key: no_key,
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScramError {
    #[error("its SCRAM message is malformed")]
    Malformed,
    #[error("it requires channel binding or an extension, which are not supported")]
    Unsupported,
    #[error("it asks to act as another user")]
    OtherUser,
    #[error("its proof is for another exchange")]
    OtherExchange,
    #[error("the password is wrong")]
    WrongPassword,
}

/// The client's first message.
#[derive(Debug)]
pub struct Greeting<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> Greeting<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, ScramError> {
        let message = str::from_utf8(message).map_err(|_| ScramError::Malformed)?;
        let (binding, rest) = message.split_once(',').ok_or(ScramError::Malformed)?;
        let (acting_as, bare) = rest.split_once(',').ok_or(ScramError::Malformed)?;
        match binding {
            "n" | "y" if !bare.starts_with("m=") => {}
            "n" | "y" => return Err(ScramError::Unsupported),
            _ if binding.starts_with("p=") => return Err(ScramError::Unsupported),
            _ => return Err(ScramError::Malformed),
        }
        let mut attributes = bare.split(',');
        let user = attribute(attributes.next(), "n=")?;
        let nonce = attribute(attributes.next(), "r=")?;
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(user) {
            return Err(ScramError::OtherUser);
        }
        let header = &message[..message.len() - bare.len()];
        Ok(Self { user: user.replace("=2C", ",").replace("=3D", "="), header, bare, nonce })
    }

    /// Returns the server's first message too. `entropy` must be fresh.
    pub fn challenge(
        &self,
        mechanism: Mechanism,
        credential: Credential,
        entropy: &[u8],
    ) -> (Challenge, String) {
        let nonce = format!("{}{}", self.nonce, BASE64_STANDARD.encode(entropy));
        let salt = BASE64_STANDARD.encode(&credential.salt);
        let message = format!("r={nonce},s={salt},i={}", credential.iterations);
        let transcript = format!("{},{message}", self.bare);
        let binding = BASE64_STANDARD.encode(self.header);
        (Challenge { mechanism, credential, binding, nonce, transcript }, message)
    }
}

/// An exchange that waits for the client's proof.
pub struct Challenge {
    mechanism: Mechanism,
    credential: Credential,
    binding: String,
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// Returns the server's last message, which proves to the client that it knows the password.
    pub fn verify(self, message: &[u8]) -> Result<String, ScramError> {
        let Self { mechanism, credential, .. } = &self;
        let message = str::from_utf8(message).map_err(|_| ScramError::Malformed)?;
        let (signed, proof) = message.rsplit_once(",p=").ok_or(ScramError::Malformed)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| ScramError::Malformed)?;
        if proof.len() != mechanism.key_bytes() {
            return Err(ScramError::Malformed);
        }
        let mut attributes = signed.split(',');
        let binding = attribute(attributes.next(), "c=")?;
        // Older librdkafka puts its own nonce in front once more.
        if binding != self.binding || !attribute(attributes.next(), "r=")?.ends_with(&self.nonce) {
            return Err(ScramError::OtherExchange);
        }
        let transcript = format!("{},{signed}", self.transcript);
        let signature = mechanism.hmac(&credential.stored_key, transcript.as_bytes());
        let client_key: Vec<u8> = proof.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        if !bool::from(mechanism.hash(&client_key).ct_eq(&credential.stored_key)) {
            return Err(ScramError::WrongPassword);
        }
        let signature = mechanism.hmac(&credential.server_key, transcript.as_bytes());
        Ok(format!("v={}", BASE64_STANDARD.encode(signature)))
    }
}

fn attribute<'a>(text: Option<&'a str>, prefix: &str) -> Result<&'a str, ScramError> {
    let value = text.and_then(|text| text.strip_prefix(prefix));
    value.filter(|value| !value.is_empty()).ok_or(ScramError::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    /// The exchange of RFC 7677, section 3, whose server nonce is not of our making.
    fn challenge(password: &str) -> Challenge {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let credential = Credential::derive(Mechanism::Sha256, password, &salt);
        let greeting = Greeting::parse(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let (ours, _) = greeting.challenge(Mechanism::Sha256, credential, b"entropy");
        let transcript = ours.transcript.replace(&ours.nonce, NONCE);
        Challenge { nonce: NONCE.into(), transcript, ..ours }
    }

    #[test]
    fn a_proof_fits_one_password_and_one_exchange() {
        let verify = |password, signed: String| {
            challenge(password).verify(format!("{signed},p={PROOF}").as_bytes())
        };
        let verifier = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert_eq!(verify("pencil", format!("c=biws,r={NONCE}")), Ok(verifier.into()));
        assert_eq!(verify("pen", format!("c=biws,r={NONCE}")), Err(ScramError::WrongPassword));
        for replayed in [format!("c=biws,r={NONCE}x"), format!("c=eSws,r={NONCE}")] {
            assert_eq!(verify("pencil", replayed), Err(ScramError::OtherExchange));
        }
    }

    #[test]
    fn a_credential_fits_its_password_and_a_decoy_fits_none() {
        for mechanism in Mechanism::ALL {
            let credential = Credential::derive_in(7, mechanism, "pencil", b"salt");
            assert!(credential.fits(mechanism, "pencil") && !credential.fits(mechanism, "pen"));
        }
        assert!(!Credential::decoy(Mechanism::Sha256, &[], "").fits(Mechanism::Sha256, ""));
    }

    #[test]
    fn a_greeting_names_one_user_and_asks_for_nothing_more() {
        let user = |message: &[u8]| Greeting::parse(message).map(|greeting| greeting.user);
        assert_eq!(user(b"n,,n=a=2Cb=3D2C,r=x,tokenauth=false"), Ok("a,b=2C".into()));
        assert_eq!(user(b"y,a=shop,n=shop,r=x"), Ok("shop".into()));
        assert_eq!(user(b"n,a=admin,n=shop,r=x"), Err(ScramError::OtherUser));
        assert_eq!(user(b"p=tls-unique,,n=shop,r=x"), Err(ScramError::Unsupported));
        assert_eq!(user(b"n,,m=more,n=shop,r=x"), Err(ScramError::Unsupported));
        for bad in
            [&b""[..], b"n,,", b"n,,n=,r=x", b"n,,n=shop", b"\0shop\0password", b"n,,n=\xff,r=x"]
        {
            assert_eq!(user(bad), Err(ScramError::Malformed));
        }
    }
}
