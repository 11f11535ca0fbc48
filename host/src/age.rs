//! The age file format (https://age-encryption.org/v1), for X25519 keys and for passphrases.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::{hkdf, hmac};
use data_encoding::{BASE64, BASE64_NOPAD};

use crate::{Error, Result};

const VERSION: &str = "age-encryption.org/v1";
const BEGIN: &str = "-----BEGIN AGE ENCRYPTED FILE-----";
const END: &str = "-----END AGE ENCRYPTED FILE-----";
const COLUMNS: usize = 64;
const CHUNK_BYTES: usize = 64 << 10;
const TAG_BYTES: usize = 16;
/// What the age program uses: about a second, and 256 MiB.
pub const WORK_FACTOR: u8 = 18;
/// 4 GiB. A file that asks for more would only exhaust this machine.
const HIGHEST_WORK_FACTOR: u8 = 22;

type Key = [u8; 32];

/// A public key.
pub struct Recipient(Key);

/// A private key.
pub struct Identity(Key);

impl Recipient {
    pub fn parse(text: &str) -> Result<Self> {
        key(text, "age").map(Self).ok_or_else(|| {
            Error::invalid("not an age public key")
                .remedy("give the age1... key that age-keygen prints; SSH, plugin and post-quantum keys are not supported")
        })
    }
}

impl Identity {
    pub fn parse(text: &str) -> Result<Self> {
        key(text, "age-secret-key-").map(Self).ok_or_else(|| {
            Error::invalid("not an age private key")
                .remedy("give the file that age-keygen wrote, with its AGE-SECRET-KEY-1...")
        })
    }
}

fn key(text: &str, prefix: &str) -> Option<Key> {
    let (found, bytes) = bech32::decode(text).ok()?;
    bytes.try_into().ok().filter(|_| found.to_lowercase() == prefix)
}

/// Who can open a file.
pub enum Lock {
    Recipients(Vec<Recipient>),
    Passphrase { passphrase: String, work_factor: u8 },
}

/// The file's key, wrapped for one recipient.
struct Stanza {
    arguments: Vec<String>,
    body: Vec<u8>,
}

/// Gives the armored form, which is text.
pub fn encrypt(lock: &Lock, plain: &[u8]) -> Result<String> {
    let file = seal(lock, plain).map_err(|_| Error::invalid("cannot encrypt with these keys"))?;
    let encoded = BASE64.encode(&file);
    let lines: Vec<_> = encoded.as_bytes().chunks(COLUMNS).map(String::from_utf8_lossy).collect();
    Ok(format!("{BEGIN}\n{}\n{END}\n", lines.join("\n")))
}

fn seal(lock: &Lock, plain: &[u8]) -> Result<Vec<u8>, Unspecified> {
    let file_key = random::<16>()?;
    let mut header = format!("{VERSION}\n");
    let mut wrap = |arguments: String, key: Key| {
        let body = cipher(&key)?.seal([0; 12], &file_key)?;
        header += &format!("-> {arguments}\n{}\n", BASE64_NOPAD.encode(&body));
        Ok::<_, Unspecified>(())
    };
    match lock {
        Lock::Recipients(recipients) if recipients.is_empty() => return Err(Unspecified),
        Lock::Recipients(recipients) => {
            for Recipient(recipient) in recipients {
                let (share, secret) = exchange(&random()?, recipient)?;
                wrap(
                    format!("X25519 {}", BASE64_NOPAD.encode(&share)),
                    x25519_key(&secret, &share, recipient)?,
                )?;
            }
        }
        Lock::Passphrase { passphrase, work_factor } => {
            let salt = random::<16>()?;
            let key = scrypt_key(passphrase, &salt, *work_factor)?;
            wrap(format!("scrypt {} {work_factor}", BASE64_NOPAD.encode(&salt)), key)?;
        }
    }
    header += "---";
    let mac = hmac::sign(&mac_key(&file_key)?, header.as_bytes());
    let nonce = random::<16>()?;
    let mut file = format!("{header} {}\n", BASE64_NOPAD.encode(mac.as_ref())).into_bytes();
    file.extend(nonce);
    let cipher = cipher(&derive(&file_key, &nonce, "payload")?)?;
    for (nonce, chunk) in chunks(plain, CHUNK_BYTES) {
        file.extend(cipher.seal(nonce, chunk)?);
    }
    Ok(file)
}

/// A file that has been read, and not yet opened.
pub struct Sealed {
    stanzas: Vec<Stanza>,
    /// What the MAC covers.
    header: String,
    mac: Vec<u8>,
    payload: Vec<u8>,
}

impl Sealed {
    /// Takes the armored and the binary form.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let text = crate::files::decode(file).unwrap_or_default();
        let parsed = match text.trim().strip_prefix(BEGIN).and_then(|rest| rest.strip_suffix(END)) {
            Some(armored) => {
                let encoded: String = armored.split_whitespace().collect();
                BASE64.decode(encoded.as_bytes()).ok().and_then(|file| Self::parse_binary(&file))
            }
            None => Self::parse_binary(file),
        };
        parsed.ok_or_else(|| Error::invalid("it is not an age file, or it is damaged"))
    }

    fn parse_binary(file: &[u8]) -> Option<Self> {
        let end = file.windows(5).position(|window| window == b"\n--- ")? + 4;
        let header = std::str::from_utf8(&file[..end]).ok()?;
        let (mac, payload) = file[end + 1..].split_at_checked(43)?;
        let mut lines = header.strip_prefix(VERSION)?.strip_prefix('\n')?.strip_suffix("\n---")?.split('\n');
        let mut stanzas = Vec::new();
        while let Some(line) = lines.next() {
            let arguments = line.strip_prefix("-> ")?.split(' ').map(Into::into).collect();
            let mut body = Vec::new();
            loop {
                let line = lines.next()?;
                body.extend(BASE64_NOPAD.decode(line.as_bytes()).ok()?);
                if line.len() < COLUMNS {
                    break;
                }
            }
            stanzas.push(Stanza { arguments, body });
        }
        let (mac, payload) = (BASE64_NOPAD.decode(mac).ok()?, payload.strip_prefix(b"\n")?.to_vec());
        Some(Self { stanzas, header: header.to_owned(), mac, payload })
    }

    /// The format lets a passphrase stand only alone.
    pub fn needs_passphrase(&self) -> bool {
        matches!(&self.stanzas[..], [only] if only.arguments[0] == "scrypt")
    }

    pub fn open_with_passphrase(&self, passphrase: &str) -> Result<Vec<u8>> {
        let [Stanza { arguments, body }] = &self.stanzas[..] else { return Err(damaged(Unspecified)) };
        let [_, salt, work_factor] = &arguments[..] else { return Err(damaged(Unspecified)) };
        let work_factor =
            work_factor.parse().ok().filter(|factor| (1..=HIGHEST_WORK_FACTOR).contains(factor));
        let work_factor = work_factor.ok_or_else(|| {
            Error::invalid(format!("its work factor is not within the limit of {HIGHEST_WORK_FACTOR}"))
        })?;
        let key =
            decoded(salt).and_then(|salt| scrypt_key(passphrase, &salt, work_factor)).map_err(damaged)?;
        let file_key = unwrap_file_key(&key, body).map_err(|_| Error::invalid("the passphrase is wrong"))?;
        self.open(&file_key).map_err(damaged)
    }

    pub fn open_with_identities(&self, identities: &[Identity]) -> Result<Vec<u8>> {
        let try_key = |stanza: &Stanza, Identity(private): &Identity| match &stanza.arguments[..] {
            [kind, share] if kind == "X25519" => {
                let share = decoded(share)?;
                let (public, secret) = exchange(private, &share)?;
                unwrap_file_key(&x25519_key(&secret, &share, &public)?, &stanza.body)
            }
            _ => Err(Unspecified),
        };
        let file_key = (self.stanzas.iter())
            .find_map(|stanza| identities.iter().find_map(|identity| try_key(stanza, identity).ok()))
            .ok_or_else(|| Error::invalid("it was not encrypted for any of these keys"))?;
        self.open(&file_key).map_err(damaged)
    }

    fn open(&self, file_key: &[u8; 16]) -> Result<Vec<u8>, Unspecified> {
        hmac::verify(&mac_key(file_key)?, self.header.as_bytes(), &self.mac)?;
        let (nonce, payload) = self.payload.split_at_checked(16).ok_or(Unspecified)?;
        let cipher = cipher(&derive(file_key, nonce, "payload")?)?;
        let mut plain = Vec::new();
        for (nonce, chunk) in chunks(payload, CHUNK_BYTES + TAG_BYTES) {
            plain.extend(cipher.open(nonce, chunk)?);
        }
        Ok(plain)
    }
}

fn damaged(_: Unspecified) -> Error {
    Error::invalid("it is damaged, or was changed after it was encrypted")
}

/// At least one chunk, each with a nonce that holds its number and whether it is the last.
fn chunks(bytes: &[u8], size: usize) -> impl Iterator<Item = ([u8; 12], &[u8])> {
    let count = bytes.len().div_ceil(size).max(1);
    (0..count).map(move |index| {
        let mut nonce = [0; 12];
        nonce[3..11].copy_from_slice(&(index as u64).to_be_bytes());
        nonce[11] = u8::from(index + 1 == count);
        (nonce, &bytes[index * size..bytes.len().min((index + 1) * size)])
    })
}

struct Cipher(LessSafeKey);

fn cipher(key: &Key) -> Result<Cipher, Unspecified> {
    Ok(Cipher(LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, key)?)))
}

impl Cipher {
    fn seal(&self, nonce: [u8; 12], plain: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let mut buffer = plain.to_vec();
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut buffer)?;
        Ok(buffer)
    }

    fn open(&self, nonce: [u8; 12], sealed: &[u8]) -> Result<Vec<u8>, Unspecified> {
        Ok(self
            .0
            .open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed.to_vec())?
            .to_vec())
    }
}

fn unwrap_file_key(key: &Key, body: &[u8]) -> Result<[u8; 16], Unspecified> {
    cipher(key)?.open([0; 12], body)?.try_into().map_err(|_| Unspecified)
}

/// The private key's public key, and the secret that it shares with the peer.
fn exchange(private: &Key, peer: &Key) -> Result<(Key, Vec<u8>), Unspecified> {
    let private = PrivateKey::from_private_key(&X25519, private)?;
    let peer = UnparsedPublicKey::new(&X25519, peer);
    let secret = agreement::agree(&private, peer, Unspecified, |secret| Ok(secret.to_vec()))?;
    Ok((private.compute_public_key()?.as_ref().try_into()?, secret))
}

fn x25519_key(secret: &[u8], share: &Key, recipient: &Key) -> Result<Key, Unspecified> {
    derive(secret, &[*share, *recipient].concat(), &format!("{VERSION}/X25519"))
}

fn scrypt_key(passphrase: &str, salt: &[u8; 16], work_factor: u8) -> Result<Key, Unspecified> {
    let cost = scrypt::Params::new(work_factor, 8, 1).map_err(|_| Unspecified)?;
    let (mut key, salt) = (Key::default(), [VERSION.as_bytes(), b"/scrypt", salt].concat());
    scrypt::scrypt(passphrase.as_bytes(), &salt, &cost, &mut key).map_err(|_| Unspecified)?;
    Ok(key)
}

fn mac_key(file_key: &[u8]) -> Result<hmac::Key, Unspecified> {
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &derive(file_key, &[], "header")?))
}

fn derive(secret: &[u8], salt: &[u8], purpose: &str) -> Result<Key, Unspecified> {
    let mut key = Key::default();
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret);
    extracted.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256)?.fill(&mut key)?;
    Ok(key)
}

fn decoded<const N: usize>(text: &str) -> Result<[u8; N], Unspecified> {
    BASE64_NOPAD.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok()).ok_or(Unspecified)
}

fn random<const N: usize>() -> Result<[u8; N], Unspecified> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes)
}
