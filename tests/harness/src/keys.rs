//! SSH keys that sign packages, and a policy about packages.

use std::path::PathBuf;

use crate::{Home, Value, json};

pub struct SigningKey {
    /// The private key.
    pub path: PathBuf,
    /// The line of its `.pub` file.
    pub public: String,
    pub fingerprint: String,
    name: String,
}

impl SigningKey {
    pub fn new(home: &Home, name: &str) -> Self {
        home.ssh_keygen(&["-q", "-t", "ed25519", "-N", "", "-C", "", "-f", name]);
        let fingerprint = home.ssh_keygen(&["-l", "-f", name]).split(' ').nth(1).unwrap().to_owned();
        let path = home.root.join(name);
        Self { public: home.read(path.with_extension("pub")), path, fingerprint, name: name.into() }
    }

    /// Its line in an allowed-signers file, as `NAME@a.test`.
    pub fn line(&self, options: &str) -> String {
        format!("{}@a.test {options} {}", self.name, self.public)
    }

    /// Signs every package in the scratch folder's `repository`.
    #[track_caller]
    pub fn sign(&self, home: &Home) -> String {
        home.ok(&["package", "sign", "repository", "--key", self.path.to_str().unwrap()])
    }
}

impl Home {
    /// Runs `ssh-keygen` in the scratch folder, and gives what it printed.
    #[track_caller]
    pub fn ssh_keygen(&self, args: &[&str]) -> String {
        let output = self.program("ssh-keygen").args(args).output().expect("these tests need OpenSSH's ssh-keygen");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Puts the home under a policy that has only this under `packages`. Its files are named from the scratch folder.
    pub fn package_policy(&mut self, packages: Value) {
        let file = self.write(self.root.join("policy.yaml"), &json!({"packages": packages}).to_string());
        self.env("DEMIURGE_POLICY", file);
    }
}
