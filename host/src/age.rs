//! Encrypted files in the age format, for X25519 keys and for passphrases.

use std::io::{BufReader, Cursor, Read, Write};

use ::age::armor::{ArmoredReader, ArmoredWriter, Format};
use ::age::{DecryptError, Decryptor, Encryptor, scrypt, x25519};

use crate::{Error, Result};

/// What the age program uses: about a second, and 256 MiB.
pub const WORK_FACTOR: u8 = 18;
/// 4 GiB. A file that asks for more would only exhaust this machine.
const HIGHEST_WORK_FACTOR: u8 = 22;

/// A public key.
#[expect(deprecated, reason = "the crate prefers post-quantum keys, but these are the ones that people have")]
pub struct Recipient(x25519::Recipient);

/// A private key.
pub struct Identity(x25519::Identity);

impl Recipient {
    pub fn parse(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|_| {
            Error::invalid("not an age public key")
                .remedy("give the age1... key that age-keygen prints; SSH, plugin and post-quantum keys are not supported")
        })
    }
}

impl Identity {
    pub fn parse(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|_| {
            Error::invalid("not an age private key")
                .remedy("give the file that age-keygen wrote, with its AGE-SECRET-KEY-1...")
        })
    }
}

/// Who can open a file.
pub enum Lock {
    Recipients(Vec<Recipient>),
    Passphrase { passphrase: String, work_factor: u8 },
}

/// Gives the armored form, which is text.
pub fn encrypt(lock: &Lock, plain: &[u8]) -> Result<String> {
    let seal = || -> Result<String, Box<dyn std::error::Error>> {
        let encryptor = match lock {
            Lock::Recipients(recipients) => {
                Encryptor::with_recipients(recipients.iter().map(|key| &key.0 as _))?
            }
            Lock::Passphrase { passphrase, work_factor } => {
                let mut recipient = scrypt::Recipient::new(passphrase.as_str().into());
                recipient.set_work_factor(*work_factor);
                Encryptor::with_recipients(std::iter::once(&recipient as _))?
            }
        };
        let mut writer =
            encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
        writer.write_all(plain)?;
        Ok(String::from_utf8(writer.finish()?.finish()?)?)
    };
    seal().map_err(|cause| Error::failed(format!("cannot encrypt: {cause}")))
}

/// A file that has been read, and not yet opened.
pub struct Sealed(Decryptor<ArmoredReader<BufReader<Cursor<Vec<u8>>>>>);

impl Sealed {
    /// Takes the armored and the binary form.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let bytes = crate::files::decode(file).map_or_else(|_| file.to_vec(), |text| text.trim().into());
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(Cursor::new(bytes)));
        decryptor.map(Self).map_err(|_| Error::invalid("it is not an age file, or it is damaged"))
    }

    pub fn needs_passphrase(&self) -> bool {
        self.0.is_scrypt()
    }

    pub fn open_with_passphrase(self, passphrase: &str) -> Result<Vec<u8>> {
        let mut identity = scrypt::Identity::new(passphrase.into());
        identity.set_max_work_factor(HIGHEST_WORK_FACTOR);
        self.open(std::iter::once(&identity as _), "the passphrase is wrong")
    }

    pub fn open_with_identities(self, identities: &[Identity]) -> Result<Vec<u8>> {
        self.open(identities.iter().map(|key| &key.0 as _), "it was not encrypted for any of these keys")
    }

    fn open<'a>(self, keys: impl Iterator<Item = &'a dyn ::age::Identity>, no_fit: &str) -> Result<Vec<u8>> {
        const DAMAGED: &str = "it is damaged, or was changed after it was encrypted";
        let mut reader = self.0.decrypt(keys).map_err(|cause| match cause {
            DecryptError::NoMatchingKeys | DecryptError::DecryptionFailed => Error::invalid(no_fit),
            DecryptError::ExcessiveWork { .. } => {
                Error::invalid(format!("its work factor is past the limit of {HIGHEST_WORK_FACTOR}"))
            }
            _ => Error::invalid(DAMAGED),
        })?;
        let mut plain = Vec::new();
        reader.read_to_end(&mut plain).map_err(|_| Error::invalid(DAMAGED))?;
        Ok(plain)
    }
}
