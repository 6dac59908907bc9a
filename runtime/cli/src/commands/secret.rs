//! `demiurge secret`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use demiurge_egress::encryption::{self, IDENTITY_VARIABLE, Identity, Recipient};
use demiurge_egress::{SecretError, SecretSource, Secrets};
use demiurge_store::AuditEntry;
use demiurge_surface::{Env, expand_tilde};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult, Explain};
use crate::ui::Text;

/// Keep secrets that slots, providers and MCP servers use by name
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a secret, read from a hidden prompt or from standard input
    ///
    /// The value is never an argument, which other users and the shell's history could read.
    Set {
        /// Its name, such as API_KEY, or CORE/PACKAGE/OPTION for a package's option
        name: String,
        #[command(flatten)]
        from: Elsewhere,
        #[arg(hide = true, allow_hyphen_values = true)]
        misplaced: Vec<String>,
    },
    /// List the names of the stored secrets
    List,
    /// Delete a stored secret
    Remove {
        /// Its name
        name: String,
    },
    /// Encrypt the store with age, or change its keys
    Encrypt {
        /// The file of the private key, which is made if it does not exist [default: the one in use]
        #[arg(long, short, value_name = "FILE")]
        identity: Option<PathBuf>,
        /// A further public key that can open the store. May be repeated
        #[arg(long, short, value_name = "KEY")]
        recipient: Vec<String>,
    },
    /// Keep the store unencrypted again
    Decrypt,
}

#[derive(clap::Args)]
struct Elsewhere {
    /// Keep no value, but read this file at each use
    #[arg(long, value_name = "FILE", conflicts_with = "from_command")]
    from_file: Option<PathBuf>,
    /// Keep no value, but use what this command prints. It is split into words, and no shell runs it
    #[arg(long, value_name = "COMMAND")]
    from_command: Option<String>,
    /// How long the command's output is used before it is run again [default: 60]
    #[arg(long, value_name = "SECONDS", requires = "from_command")]
    refresh: Option<u32>,
}

const REFRESH_SECONDS: u32 = 60;

impl Elsewhere {
    /// Paths are made absolute, since a gateway runs in another folder.
    fn source(self) -> CommandResult<Option<SecretSource>> {
        let absolute = |path: &Path| std::path::absolute(expand_tilde(path));
        if let Some(file) = self.from_file {
            return Ok(Some(SecretSource::File(absolute(&file)?)));
        }
        let Some(command) = self.from_command else { return Ok(None) };
        let words = shlex::split(&command).filter(|words| !words.is_empty());
        let mut words = words.ok_or_else(|| CommandError::usage("the command is empty, or has an unclosed quote"))?;
        if let Some(sign) = words.iter().find(|word| ["|", "||", "&&", "<", ">"].contains(&word.as_str())) {
            let error = CommandError::usage(format!("no shell runs the command, so `{sign}` would mean nothing"));
            return Err(error.hint("name a shell: --from-command \"sh -c '…'\""));
        }
        if words[0].contains('/') {
            words[0] = absolute(Path::new(&words[0]))?.to_string_lossy().into_owned();
        }
        Ok(Some(SecretSource::Command { words, refresh_seconds: self.refresh.unwrap_or(REFRESH_SECONDS) }))
    }
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let secrets = Secrets::new(app.home()?.root(), Env::default());
    match args.action {
        Action::Set { name, from, misplaced } => {
            if !misplaced.is_empty() || name.contains('=') {
                let error = CommandError::usage("a secret's value is not taken as an argument");
                return Err(error.hint("give the name alone, and type the value at the prompt or pipe it in"));
            }
            Secrets::check_name(&name).map_err(CommandError::usage)?;
            if let Some(source) = from.source()? {
                let (home, from) = (app.ready_home()?, source.to_string());
                secrets.set_source(&name, source)?;
                AuditEntry::by_operator("secret.set", &name).with_detail(format!("from {from}")).record(&home)?;
                let report = json!({"ok": true, "name": name, "from": from});
                return app.ui.report(&report, |ui| ui.line(format!("{name} comes from {from}.")));
            }
            let value = read_value(app, &name)?;
            let home = app.ready_home()?;
            secrets.set(&name, &value).map_err(|error| match error {
                SecretError::Empty(_) => CommandError::usage(error).hint("type it at the prompt, or pipe it in"),
                error => error.into(),
            })?;
            AuditEntry::by_operator("secret.set", &name).record(&home)?;
            app.ui.report(&json!({"ok": true, "name": name}), |ui| ui.line(format!("Stored {name}.")))
        }
        Action::List => {
            let names = secrets.names()?;
            let sources = secrets.sources()?.into_iter().map(|(name, source)| (name, source.to_string()));
            let sources: BTreeMap<_, _> = sources.collect();
            let mut report = json!({"ok": true, "secrets": names});
            if !sources.is_empty() {
                report["from"] = json!(sources);
            }
            app.ui.report(&report, |ui| {
                for name in &names {
                    let from = sources.get(name).map(|source| format!("  from {source}"));
                    ui.line(Text::from(name).dim(from.unwrap_or_default()));
                }
                if names.is_empty() {
                    ui.note("No secrets are stored. Add one with `demiurge secret set NAME`.");
                }
            })
        }
        Action::Remove { name } => {
            if !secrets.remove(&name)? {
                let names = secrets.names()?;
                let hint = match demiurge_grants::nearest(&name, names.iter().map(String::as_str)) {
                    Some(nearest) => format!("did you mean `{nearest}`?"),
                    None => "`demiurge secret list` shows those that are".into(),
                };
                return Err(CommandError::failed(format!("no secret `{name}` is stored")).hint(hint));
            }
            AuditEntry::by_operator("secret.remove", &name).record(&app.home()?)?;
            app.ui.report(&json!({"ok": true, "name": name}), |ui| ui.line(format!("Removed {name}.")))
        }
        Action::Encrypt { identity, recipient } => encrypt(app, &secrets, identity, &recipients(&recipient)?),
        Action::Decrypt => {
            let home = app.existing_home()?;
            if secrets.is_encrypted()? {
                secrets.decrypt()?;
                AuditEntry::by_operator("secret.decrypt", "").record(&home)?;
            }
            let report = json!({"ok": true, "encrypted": false});
            app.ui.report(&report, |ui| ui.line("The secret store is not encrypted."))
        }
    }
}

/// Parsed here and not by clap, which would quote a private key that was given by mistake.
pub(super) fn recipients(written: &[String]) -> CommandResult<Vec<Recipient>> {
    let parsed = written.iter().map(|text| encryption::recipient(text)).collect::<Result<Vec<_>, _>>();
    parsed.map_err(|cause| CommandError::usage(format!("--recipient: {cause}")).hint("`age-keygen -y FILE` prints it"))
}

fn encrypt(app: &App, secrets: &Secrets, named: Option<PathBuf>, others: &[Recipient]) -> CommandResult {
    let home = app.ready_home()?;
    let named = named.map(|file| std::path::absolute(expand_tilde(&file))).transpose()?;
    // The store would be written for one key, and every later command would try the other.
    if let Some((file, set)) = named.as_ref().zip(std::env::var_os(IDENTITY_VARIABLE).filter(|set| !set.is_empty()))
        && *file != home.root().join(expand_tilde(Path::new(&set)))
    {
        let error = CommandError::usage(format!("{IDENTITY_VARIABLE} names another file than --identity does"));
        return Err(error.hint("unset the variable; to change keys, name the old one in the home's .env"));
    }
    let _lock = home.lock()?;
    // A `.env` that cannot take the key's name must stop the work before the store depends on it.
    home.env()?;
    let is_new = named.as_ref().is_some_and(|file| !file.exists());
    let identity = match &named {
        Some(file) if is_new => Identity::create(file, others)?,
        Some(file) => Identity::read(file)?,
        None => Identity::of(&home).hint("or pass --identity FILE, which is made if it does not exist")?,
    };
    let file = identity.path().to_string_lossy();
    secrets.encrypt(&identity, others)?;
    if named.is_some() {
        Env::store(&home.env_path(), IDENTITY_VARIABLE, &file)?;
    }
    let all = [&identity.recipients()[..], others].concat();
    let keys = Vec::from_iter(all.iter().map(ToString::to_string));
    let named_keys = Vec::from_iter(all.iter().map(Recipient::brief)).join(", ");
    AuditEntry::by_operator("secret.encrypt", "").with_detail(format!("to {named_keys}")).record(&home)?;
    if demiurge_surface::real_path(identity.path()).starts_with(home.root()) {
        app.ui.warn("the key is inside the home, so whoever copies the home can open the store");
    }
    app.ui.report(&json!({"ok": true, "encrypted": true, "identity": file, "recipients": keys}), |ui| {
        if is_new {
            ui.line(format!("Made the key {file}. Keep a copy elsewhere: without it, the secrets are lost."));
        }
        ui.line(format!("The secret store is encrypted to {named_keys}."));
        ui.line(Text::new().dim("Values in .env are not; `demiurge secret set NAME` stores one in their place."));
    })
}

fn read_value(app: &App, name: &str) -> CommandResult<String> {
    // More than the store takes, so that it is the store that names the limit.
    const MOST_BYTES: u64 = 1 << 20;
    let value = if std::io::stdin().is_terminal() {
        app.ui.password(&format!("Value of {name}"), "the value on standard input")?
    } else {
        std::io::read_to_string(std::io::stdin().take(MOST_BYTES)).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => CommandError::usage("standard input is not UTF-8 text"),
            _ => format!("cannot read the value: {error}").into(),
        })?
    };
    Ok(value.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim().to_owned())
}
