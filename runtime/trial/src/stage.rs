//! A scratch home with a copy of one core's code, so that a trial touches no real file, state or secret.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use demiurge_ctx::{Call, CommandReply, Effects, Given, Role, Runner, Script, Status, TurnInfo};
use demiurge_egress::Secrets;
use demiurge_grants::{DATA_FOLDERS, Lane, Root, Sender};
use demiurge_surface::consent::Ledger;
use demiurge_surface::{Component, Core, Env, Home, Loader, Workspace, yaml};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::Error;
use crate::case::{decode, faults_of, place};
use crate::record::{Left, Record};

/// Of each file that a record shows.
const MOST_SHOWN_BYTES: u64 = 1 << 20;

/// What of the real world a run may touch. The default is nothing.
#[derive(Default)]
pub struct Reach {
    /// Sends the requests that have no scripted answer, with these secrets.
    pub network: Option<Secrets>,
    pub workspace: Option<Workspace>,
}

pub struct Stage {
    runner: Runner,
    home: Home,
    pub(crate) real_home: Home,
    ledger: Ledger,
    core: Arc<Core>,
    scratch: TempDir,
    /// Where `real_home` lies, if that is a scratch home too.
    _installed: Option<TempDir>,
}

impl Stage {
    pub fn new(runner: &Runner, real_home: &Home, real: &Core) -> Result<Self, Error> {
        let scratch = tempfile::Builder::new().prefix("demiurge-trial-").tempdir()?;
        let home = Home::at(scratch.path().join("home"));
        copy_code(&real.root, &home.core_dir(&real.id))?;
        if real_home.fallback_path().exists() {
            fs::copy(real_home.fallback_path(), home.fallback_path())?;
        }
        // The real record of consent, so that a package has the same grants here as in a turn.
        let ledger = Ledger::load(real_home.root()).map_err(io::Error::other)?;
        let core = Arc::new(Loader::new(&home).with_ledger(&ledger).load(&real.id)?);
        Ok(Self { runner: runner.clone(), home, real_home: real_home.clone(), ledger, core, scratch, _installed: None })
    }

    pub(crate) fn keeping(self, installed: TempDir) -> Self {
        Self { _installed: Some(installed), ..self }
    }

    /// Runs `component` of the real core once, from a clean slate.
    pub async fn run(&self, component: &Component, given: &Given, reach: &Reach) -> Result<Record, Error> {
        self.run_edited(component, given, reach, None).await
    }

    /// The same, with other text in place of its manifest.
    pub(crate) async fn run_edited(
        &self,
        component: &Component,
        given: &Given,
        reach: &Reach,
        manifest: Option<&str>,
    ) -> Result<Record, Error> {
        if let Some(fault) = faults_of(given).into_iter().next() {
            return Err(Error::Given(fault));
        }
        let mut edits = Edits::default();
        if let Some(text) = manifest {
            edits.write(self.core.root.join(component.manifest_path()), text)?;
        }
        if !given.turn.config.is_empty() {
            let real = component.folder.join("config.yaml");
            let mut config: Map<String, Value> = if real.exists() { yaml::read(&real)? } else { Map::new() };
            config.extend(given.turn.config.clone());
            let text = serde_saphyr::to_string(&config).map_err(io::Error::other)?;
            edits.write(self.core.root.join(&component.path).join("config.yaml"), &text)?;
        }
        let core = match edits.0.is_empty() {
            true => self.core.clone(),
            false => Arc::new(Loader::new(&self.home).with_ledger(&self.ledger).load(&self.core.id)?),
        };
        let copy = core.components().find(|copy| copy.path == component.path);
        self.call(&core, copy.ok_or_else(|| Error::Given(format!("{} has gone", component.path)))?, given, reach).await
    }

    async fn call(
        &self,
        core: &Arc<Core>,
        component: &Component,
        given: &Given,
        reach: &Reach,
    ) -> Result<Record, Error> {
        let folders = self.lay_out(component, given)?;
        let sender = given.turn.sender.clone().map_or_else(Sender::local, Sender::from);
        let turn = Arc::new(TurnInfo {
            session_id: "trial_session".into(),
            turn_id: "trial_turn".into(),
            metadata: [("channel".into(), json!(sender.channel))]
                .into_iter()
                .chain(given.turn.metadata.clone())
                .collect(),
            sender,
            attachments: given.turn.attachments.iter().map(|name| attachment(&folders.session, name)).collect(),
            workspace: reach.workspace.as_ref().map_or(&folders.workspace, |real| &real.path).clone(),
            mount_workspace: reach.workspace.as_ref().is_none_or(|real| real.mountable().is_some()),
            session_dir: folders.session.clone(),
            artifact_dir: self.scratch.path().join("sent"),
            ..TurnInfo::default()
        });
        let lane = core.lane(component).unwrap_or(Lane::Serial);
        let role = component.runs_as(lane);
        let arguments = match role {
            Role::Command => Value::String(given.turn.text.clone().unwrap_or_default()),
            _ => Value::Object(given.turn.arguments.clone()),
        };
        let call = Call {
            core,
            component,
            role,
            turn: &turn,
            text: given.turn.text.as_deref().unwrap_or("hello"),
            response: given.output.response.as_deref().unwrap_or("ok"),
            arguments: Some(&arguments),
            nesting: 0,
        };
        let secrets = match &reach.network {
            Some(real) => real.clone(),
            None => self.secrets(component, given)?,
        };
        let script = Script::new(component, given.clone(), reach.network.is_some());
        let outcome = self.runner.at(&self.home, secrets).call(call, script.clone()).await;
        let (noted, effects) = script.take();
        let mut left = Left { printed: outcome.printed, ..folders.read()? };
        if let Some(returned) = outcome.returned {
            left.images = returned.images.iter().map(|image| BASE64_STANDARD.encode(image)).collect();
            (left.content, left.is_error, left.data) = (Some(returned.content), Some(returned.is_error), returned.data);
        }
        match outcome.command {
            Some(CommandReply::Text(text)) => left.content = Some(text),
            Some(CommandReply::Prompt(text)) => left.prompt = Some(text),
            None => {}
        }
        Ok(Record {
            status: outcome.status,
            error: outcome.error,
            noted,
            effects: if outcome.status == Status::Ok { effects } else { Effects::default() },
            left,
            millis: outcome.elapsed.as_secs_f64() * 1000.0,
        })
    }

    /// Clears what an earlier run left, and writes the given files.
    fn lay_out(&self, component: &Component, given: &Given) -> Result<Folders, Error> {
        let root = self.scratch.path().canonicalize()?;
        let folders = Folders {
            workspace: root.join("workspace"),
            session: root.join("session"),
            core: self.core.root.clone(),
            own: self.home.runtime_dir().join("data").join(&component.authority.data_name),
        };
        for folder in folders.named().map(|(_, folder)| folder).chain([self.home.runtime_dir()]) {
            if folder.exists() {
                fs::remove_dir_all(folder)?;
            }
        }
        self.real_home.lend_libraries(&self.home)?;
        fs::create_dir(&folders.workspace)?;
        fs::create_dir(&folders.session)?;
        let texts = given.turn.files.iter().map(|(path, text)| (path, Ok(text.clone().into_bytes())));
        for (path, bytes) in texts.chain(given.turn.binary_files.iter().map(|(path, text)| (path, decode(text)))) {
            let (root, below) = place(path).map_err(Error::Given)?;
            let file = folders.of(root).join(below);
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::write(file, bytes.map_err(Error::Given)?)?;
        }
        Ok(folders)
    }

    fn secrets(&self, component: &Component, given: &Given) -> io::Result<Secrets> {
        let secrets = Secrets::new(self.home.root(), given.turn.secrets.clone().into_iter().collect::<Env>());
        for option in &component.authority.secrets {
            // The installed config holds the option's placeholder, which has to stand for something.
            let value = given.turn.secrets.get(&option.option).map_or("stand-in-secret", String::as_str);
            secrets.set(&option.key, value).map_err(io::Error::other)?;
        }
        Ok(secrets)
    }
}

struct Folders {
    workspace: PathBuf,
    session: PathBuf,
    core: PathBuf,
    own: PathBuf,
}

impl Folders {
    fn of(&self, root: Root) -> &Path {
        match root {
            Root::Workspace => &self.workspace,
            Root::Session => &self.session,
            Root::Core => &self.core,
            Root::Own => &self.own,
        }
    }

    /// Each folder that a guest could write, by the name that a case uses for it.
    fn named(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let data = DATA_FOLDERS.iter().map(|name| (format!("core/{name}"), self.core.join(name)));
        let others = [("workspace", &self.workspace), ("session", &self.session), ("own", &self.own)];
        data.chain(others.map(|(name, folder)| (name.to_owned(), folder.clone())))
    }

    fn read(&self) -> io::Result<Left> {
        let mut left = Left::default();
        for (name, folder) in self.named() {
            for entry in WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
                let mut bytes = Vec::new();
                io::copy(&mut io::Read::take(fs::File::open(entry.path())?, MOST_SHOWN_BYTES), &mut bytes)?;
                let below = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
                let path = format!("{name}/{}", below.display());
                if str::from_utf8(&bytes).is_err() {
                    left.binary_files.insert(path.clone(), BASE64_STANDARD.encode(&bytes));
                }
                left.files.insert(path, String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(left)
    }
}

/// Files of the copy that were replaced for one run, with what they held. Dropping this puts them back.
#[derive(Default)]
struct Edits(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Edits {
    fn write(&mut self, path: PathBuf, text: &str) -> io::Result<()> {
        self.0.push((path.clone(), fs::read(&path).ok()));
        fs::write(path, text)
    }
}

impl Drop for Edits {
    fn drop(&mut self) {
        for (path, before) in &self.0 {
            let _ = before.as_ref().map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes));
        }
    }
}

/// Links are copied as what they lead to, so that nothing written to the copy can reach the original.
fn copy_code(from: &Path, to: &Path) -> io::Result<()> {
    let is_code = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !(name == ".git" || name == "__pycache__" || (entry.depth() == 1 && DATA_FOLDERS.contains(&&*name)))
    };
    for entry in WalkDir::new(from).follow_links(true).into_iter().filter_entry(is_code).flatten() {
        let copy = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else if entry.file_type().is_file() {
            io::copy(&mut fs::File::open(entry.path())?, &mut fs::File::create(copy)?)?;
        }
    }
    Ok(())
}

fn attachment(session: &Path, name: &str) -> Value {
    let path = session.join(name);
    let media_type = mime_guess::from_path(name).first_or_octet_stream();
    let size = fs::metadata(&path).map_or(0, |metadata| metadata.len());
    json!({"id": name, "filename": name, "media_type": media_type.essence_str(), "path": path.to_string_lossy(), "size_bytes": size})
}
