//! SSH signatures, made and checked by running `ssh-keygen -Y`, as Git does. That brings agents, hardware keys,
//! certificates, dates of validity and revocation lists with it.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use demiurge_files::{Fault, files};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// What a signature is for, so that one over a commit or a mail cannot pass for a package's.
const NAMESPACE: &str = "demiurge-package";
/// How a binary list of revoked keys starts.
const KRL: &[u8] = b"SSHKRL\n";

/// A text, and a signature of it that may or may not be good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub statement: String,
    /// As `ssh-keygen -Y sign` writes it.
    pub armored: String,
}

/// Who made a good signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    /// The fingerprint of the key, as `ssh-keygen -l` prints it.
    pub key: String,
    /// What a list of allowed signers calls the key. A signature carries no name of its own.
    pub name: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    #[error("signatures need the program `ssh-keygen`, which could not be run ({0}); install OpenSSH 8.2 or later")]
    NoProgram(io::Error),
    #[error("`ssh-keygen` could not sign with the key {}", .0.display())]
    NotMade(PathBuf),
    #[error("its signature is not valid ({0})")]
    Invalid(String),
    #[error("it is signed by the key {key}, which {} does not allow to sign packages{detail}", list.display())]
    NotAllowed { key: String, list: PathBuf, detail: String },
    #[error("it is signed by the key {key}, which is revoked in {}", list.display())]
    Revoked { key: String, list: PathBuf },
    #[error("its signature cannot be checked: {0}")]
    File(#[from] Fault),
}

type Result<T> = std::result::Result<T, SignatureError>;

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.key),
            None => write!(f, "the key {}", self.key),
        }
    }
}

impl Signature {
    /// Signs each statement with a private key, or with the public half of one that an agent holds. `ssh-keygen` has
    /// the terminal meanwhile, and asks once for a passphrase.
    pub fn make(statements: Vec<String>, key: &Path) -> Result<Vec<Self>> {
        let scratch = Scratch::new()?;
        let mut command = ssh_keygen("sign");
        command.args(["-q", "-n", NAMESPACE, "-f"]).arg(key);
        for (index, statement) in statements.iter().enumerate() {
            command.arg(scratch.put(&index.to_string(), statement)?);
        }
        if !command.stdout(Stdio::null()).status().map_err(SignatureError::NoProgram)?.success() {
            return Err(SignatureError::NotMade(key.to_owned()));
        }
        let signed = |(index, statement): (usize, String)| {
            Ok(Self { statement, armored: files::read_text(&scratch.path(&format!("{index}.sig")))? })
        };
        statements.into_iter().enumerate().map(signed).collect()
    }

    /// Whose key made it, whoever that is.
    pub fn signer(&self) -> Result<Signer> {
        let said = Scratch::holding(self)?.run(ssh_keygen("check-novalidate").args(["-n", NAMESPACE]))?;
        signer_in(&said.map_err(SignatureError::Invalid)?, None)
    }

    /// Who made it, if the allowed-signers file `list`, which holds `content`, allows the key today.
    pub fn signer_among(&self, list: &Path, content: &[u8]) -> Result<Signer> {
        let text = files::plain(&String::from_utf8_lossy(content));
        // `ssh-keygen` knows this mark only in `known_hosts`. Here it would allow the key, under the name `@revoked`.
        let is_revocation = |line: &str| line.trim_start().to_lowercase().starts_with("@revoked");
        let only = |revocations: bool| {
            let lines = text.lines().map(|line| if is_revocation(line) == revocations { line } else { "" });
            lines.flat_map(|line| [line, "\n"]).collect::<String>()
        };
        self.expect_unrevoked(list, only(true).as_bytes())?;

        let (scratch, allowed) = (Scratch::holding(self)?, only(false));
        let signers = scratch.put("signers", &allowed)?;
        let (found, mut said) = match scratch.run(ssh_keygen("find-principals").arg("-f").arg(&signers))? {
            Ok(names) => (names, String::new()),
            Err(said) => (String::new(), said),
        };
        // That stops at the key's first line, which may be one for another namespace.
        let key = self.public_key();
        let lines = allowed.lines().filter(|line| key.is_some() && key_in(line) == key);
        let written = lines.filter_map(|line| line.split_whitespace().next()?.trim_matches('"').split(',').next());
        for name in found.lines().chain(written) {
            match scratch.run(ssh_keygen("verify").args(["-n", NAMESPACE, "-I", name, "-f"]).arg(&signers))? {
                Ok(good) => return signer_in(&good, Some(name)),
                Err(refusal) => said = refusal,
            }
        }
        // What it says of a line, such as that its key has expired, is all that adds anything.
        let of_a_line = format!("{}:", signers.display());
        let detail = said.split("; ").find_map(|part| part.strip_prefix(&of_a_line));
        let detail = detail.map(|detail| format!(": line {detail}")).unwrap_or_default();
        Err(SignatureError::NotAllowed { key: self.signer()?.key, list: list.to_owned(), detail })
    }

    /// Refuses a key that is in the file `list`, whose `content` is public keys or a revocation list of `ssh-keygen -k`.
    pub fn expect_unrevoked(&self, list: &Path, content: &[u8]) -> Result<()> {
        let revoked = if content.starts_with(KRL) { content.to_vec() } else { keys_in(list, content)?.into_bytes() };
        if revoked.is_empty() {
            return Ok(());
        }
        let scratch = Scratch::holding(self)?;
        // `ssh-keygen` looks for a revocation only while it verifies, so it is given a list that allows this very key.
        let signers = scratch.put("signers", format!("signer {}\n", self.public_key().unwrap_or_default()))?;
        let mut command = ssh_keygen("verify");
        command
            .args(["-n", NAMESPACE, "-I", "signer", "-f"])
            .arg(signers)
            .arg("-r")
            .arg(scratch.put("revoked", revoked)?);
        match scratch.run(&mut command)? {
            Ok(_) => Ok(()),
            Err(_) => Err(SignatureError::Revoked { key: self.signer()?.key, list: list.to_owned() }),
        }
    }

    /// The key that it claims to be made with, as a `.pub` file has it. See `PROTOCOL.sshsig` in OpenSSH.
    pub fn public_key(&self) -> Option<String> {
        fn first_string(bytes: &[u8]) -> Option<&[u8]> {
            let (length, rest) = bytes.split_first_chunk::<4>()?;
            rest.get(..u32::from_be_bytes(*length) as usize)
        }
        let body = self.armored.lines().skip(1).take_while(|line| !line.starts_with('-'));
        let bytes = BASE64_STANDARD.decode(body.flat_map(str::split_whitespace).collect::<String>()).ok()?;
        let key = first_string(bytes.strip_prefix(b"SSHSIG\0\0\0\x01")?)?;
        let kind = str::from_utf8(first_string(key)?).ok().filter(|kind| kind.bytes().all(|c| c.is_ascii_graphic()))?;
        Some(format!("{kind} {}", BASE64_STANDARD.encode(key)))
    }
}

fn ssh_keygen(operation: &str) -> Command {
    let mut command = Command::new("ssh-keygen");
    command.args(["-Y", operation]);
    command
}

/// The fingerprint is the last word of what `ssh-keygen` says of a good signature.
fn signer_in(said: &str, name: Option<&str>) -> Result<Signer> {
    let key = said.split_whitespace().next_back().filter(|word| word.starts_with("SHA256:"));
    let key = key.ok_or_else(|| SignatureError::Invalid(format!("`ssh-keygen` named no key in: {said}")))?;
    Ok(Signer { key: key.to_owned(), name: name.map(str::to_owned) })
}

/// The type and the text of the public key in a line, whatever names, options and comment stand around them.
fn key_in(line: &str) -> Option<String> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_key = |pair: &&[&str]| pair[1].starts_with("AAAA") && BASE64_STANDARD.decode(pair[1]).is_ok();
    words.windows(2).find(is_key).filter(|_| !words[0].starts_with('#')).map(|pair| pair.join(" "))
}

/// The keys of a list, one to a line. A line that was moved there from a list of signers counts.
fn keys_in(list: &Path, content: &[u8]) -> std::result::Result<String, Fault> {
    let text = files::plain(&String::from_utf8_lossy(content));
    let lines = text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let fault =
        |index: usize| Fault::new(list, "this line revokes nothing, since it has no public key").line(index + 1);
    lines.map(|(index, line)| key_in(line).map(|key| key + "\n").ok_or_else(|| fault(index))).collect()
}

/// A private folder with copies of what `ssh-keygen` reads, so that it judges the very bytes that the host holds.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("demiurge-signature-").tempdir();
        Ok(Self(folder.map_err(|error| Fault::io(std::env::temp_dir(), "write in", &error))?))
    }

    fn holding(signature: &Signature) -> Result<Self> {
        let scratch = Self::new()?;
        scratch.put("statement", &signature.statement)?;
        scratch.put("signature", &signature.armored)?;
        Ok(scratch)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, content).map_err(|error| Fault::io(&path, "write", &error))?;
        Ok(path)
    }

    /// Runs a command on the statement and its signature, and gives what it printed, or else why it refused.
    fn run(&self, command: &mut Command) -> Result<std::result::Result<String, String>> {
        let path = self.path("statement");
        let statement = File::open(&path).map_err(|error| Fault::io(&path, "read", &error))?;
        let output = command.arg("-s").arg(self.path("signature")).stdin(statement).output();
        let output = output.map_err(SignatureError::NoProgram)?;
        let complaint = String::from_utf8_lossy(&output.stderr).lines().collect::<Vec<_>>().join("; ");
        Ok(if output.status.success() { Ok(String::from_utf8_lossy(&output.stdout).into()) } else { Err(complaint) })
    }
}
