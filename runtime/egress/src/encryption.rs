//! age, for the secret store and for backups. What is written here, the `age` program opens, and the other way round.
#![allow(deprecated, reason = "classic keys are what `age-keygen` makes by default, and all that age knows before 1.3")]

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

use age::armor::ArmoredReader;
use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor, pq, x25519};
use demiurge_surface::{Home, expand_tilde, files};
use secrecy::ExposeSecret;

/// Names the identity file, in the environment or in the home's `.env`.
pub const IDENTITY_VARIABLE: &str = "DEMIURGE_AGE_IDENTITY";
/// The identity among systemd's credentials. No secret's name has a dot, so no grant can name it.
const CREDENTIAL: &str = "age.key";

#[derive(Debug, thiserror::Error)]
pub enum EncryptionError {
    #[error("no age identity is at hand; name its file in {IDENTITY_VARIABLE}")]
    NoIdentity,
    #[error("the age identity {} cannot be used: {cause}", path.display())]
    Identity { path: PathBuf, cause: String },
    #[error("it is encrypted to another key than that in {}", .0.display())]
    WrongKey(PathBuf),
    #[error("it is encrypted with a passphrase, and only age's keys are read; open it with `age --decrypt` first")]
    Passphrase,
    #[error("its encryption is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Env(#[from] demiurge_surface::Faults),
}

/// The private keys in a file that `age-keygen` wrote.
pub struct Identity {
    path: PathBuf,
    keys: Vec<Key>,
}

enum Key {
    Classic(x25519::Identity),
    PostQuantum(Box<pq::Identity>),
}

/// A public key.
#[derive(Clone)]
pub enum Recipient {
    Classic(x25519::Recipient),
    PostQuantum(Box<pq::Recipient>),
}

impl Key {
    fn parse(line: &str) -> Option<Self> {
        line.parse().map(Self::Classic).or_else(|_| line.parse().map(Box::new).map(Self::PostQuantum)).ok()
    }

    fn public(&self) -> Recipient {
        match self {
            Self::Classic(key) => Recipient::Classic(key.to_public()),
            Self::PostQuantum(key) => Recipient::PostQuantum(Box::new(key.to_public())),
        }
    }

    fn for_age(&self) -> &dyn age::Identity {
        match self {
            Self::Classic(key) => key,
            Self::PostQuantum(key) => &**key,
        }
    }
}

impl Recipient {
    /// Enough to tell it from others. A post-quantum key has some two thousand characters.
    pub fn brief(&self) -> String {
        if self.is_classic() { self.to_string() } else { format!("{:.40}…", self.to_string()) }
    }

    fn is_classic(&self) -> bool {
        matches!(self, Self::Classic(_))
    }

    fn for_age(&self) -> &dyn age::Recipient {
        match self {
            Self::Classic(key) => key,
            Self::PostQuantum(key) => &**key,
        }
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(key) => write!(f, "{key}"),
            Self::PostQuantum(key) => write!(f, "{key}"),
        }
    }
}

/// Whether a file that starts with these bytes is age's, as it is or in ASCII armour.
pub fn is_encrypted(start: &[u8]) -> bool {
    start.starts_with(b"age-encryption.org/") || start.trim_ascii_start().starts_with(b"-----BEGIN AGE ENCRYPTED FILE")
}

/// Reads a public key. The text is not quoted in the error, since it may be the private one.
pub fn recipient(text: &str) -> Result<Recipient, &'static str> {
    let text = text.trim();
    let key = text.parse().map(Recipient::Classic).or_else(|_| text.parse().map(Box::new).map(Recipient::PostQuantum));
    key.map_err(|_| "expected an age public key, which starts with `age1`")
}

/// Call `finish` on the result, or the file is cut short.
pub fn encrypting<W: Write>(recipients: &[Recipient], output: W) -> io::Result<StreamWriter<W>> {
    if recipients.iter().any(Recipient::is_classic) && !recipients.iter().all(Recipient::is_classic) {
        return Err(io::Error::other(
            "age cannot mix post-quantum keys, which start with `age1pq1`, with classic ones; use one kind",
        ));
    }
    Encryptor::with_recipients(recipients.iter().map(Recipient::for_age)).map_err(io::Error::other)?.wrap_output(output)
}

impl Identity {
    /// The one among systemd's credentials, or else the one that the environment or `.env` names.
    pub fn of(home: &Home) -> Result<Self, EncryptionError> {
        let env = home.env()?;
        let named = || Some(home.root().join(expand_tilde(env.get(IDENTITY_VARIABLE)?.trim().as_ref())));
        Self::read(&env.credential(CREDENTIAL).or_else(named).ok_or(EncryptionError::NoIdentity)?)
    }

    pub fn read(path: &Path) -> Result<Self, EncryptionError> {
        let unusable = |cause: String| EncryptionError::Identity { path: path.into(), cause };
        let text = files::read_text(path).map_err(|fault| unusable(fault.message))?;
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let keys = lines.map(Key::parse).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
        let expected = "expected the lines that `age-keygen` writes, with a key that starts with `AGE-SECRET-KEY-`";
        Ok(Self { path: path.into(), keys: keys.ok_or_else(|| unusable(expected.into()))? })
    }

    /// Writes a new key to a private file, which must not exist. It is post-quantum, unless it is to be used
    /// `beside` a classic one.
    pub fn create(path: &Path, beside: &[Recipient]) -> Result<Self, EncryptionError> {
        let (text, key) = if beside.iter().any(Recipient::is_classic) {
            let key = x25519::Identity::generate();
            (key.to_string(), Key::Classic(key))
        } else {
            let key = pq::Identity::generate();
            (key.to_string(), Key::PostQuantum(Box::new(key)))
        };
        let write = || {
            path.parent().map_or(Ok(()), demiurge_surface::create_private_dir)?;
            let mut file = files::private().create_new(true).open(path)?;
            writeln!(file, "# public key: {}\n{}", key.public(), text.expose_secret())?;
            file.sync_all()
        };
        write()
            .map_err(|error: io::Error| EncryptionError::Identity { path: path.into(), cause: error.to_string() })?;
        Ok(Self { path: path.into(), keys: vec![key] })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn recipients(&self) -> Vec<Recipient> {
        self.keys.iter().map(Key::public).collect()
    }

    /// Reading fails at the first part of `input` that was changed, or where it was cut short.
    pub fn decrypting<R: BufRead>(&self, input: R) -> Result<impl Read + use<R>, EncryptionError> {
        let explain = |error: DecryptError| match error {
            DecryptError::NoMatchingKeys => EncryptionError::WrongKey(self.path.clone()),
            error => EncryptionError::Damaged(error.to_string()),
        };
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(input)).map_err(explain)?;
        if decryptor.is_scrypt() {
            return Err(EncryptionError::Passphrase);
        }
        decryptor.decrypt(self.keys.iter().map(Key::for_age)).map_err(explain)
    }
}
