//! What all the turns of one process share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use demiurge_ctx::Runner;
use demiurge_egress::{Egress, Secrets};
use demiurge_providers::{Overrides, Providers};
use demiurge_store::{LockedSession, Store};
use demiurge_surface::policy::cite_limit;
use demiurge_surface::{Config, Core, Env, Home, Policy, Workspace, Zone};
use jiff::Timestamp;
use jiff::civil::Date;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::approvals::Approvals;
use crate::budgets::Budgets;
use crate::callable::Callable;
use crate::compact::FailedSummaries;
use crate::cores::Cores;
use crate::error::Error;
use crate::fallbacks::Announced;
use crate::front_end::FrontEnd;
use crate::judge::Judge;
use crate::policy::Settings;
use crate::projects::Projects;
use crate::request::{Attachment, AttachmentContent, Sender};
use crate::tasks::{TaskReport, Tasks};

/// What this process uses in place of the home's own settings.
#[derive(Default)]
pub(crate) struct Options {
    pub models: Overrides,
    pub workspace: Option<PathBuf>,
    pub timezone: Option<String>,
    pub launched_in: Option<PathBuf>,
}

/// How a built-in tool that acts on the runtime holds it, since the runtime holds the tool.
#[derive(Clone)]
pub(crate) struct WeakRuntime(Weak<Shared>);

impl WeakRuntime {
    pub fn upgrade(&self) -> Result<Runtime, Error> {
        self.0.upgrade().map(Runtime).ok_or(Error::Cancelled)
    }
}

/// An open runtime home. Clones share everything.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    home: Home,
    /// As `config.yaml` has them, before any ceiling.
    own_config: Config,
    settings: Settings,
    env: Arc<Env>,
    zone: Zone,
    options: Options,
    store: Store,
    egress: Egress,
    secrets: Secrets,
    warned: Mutex<HashSet<String>>,
    pub providers: Providers,
    pub cores: Cores,
    pub projects: Projects,
    pub approvals: Approvals,
    pub budgets: Budgets,
    pub announced: Announced,
    pub failed_summaries: FailedSummaries,
    pub tasks: Tasks,
    pub mcp: demiurge_tools::mcp::Pool,
}

/// What a turn of some core would use.
#[derive(Debug, Clone)]
pub struct Status {
    pub provider: String,
    pub model: String,
    pub workspace: PathBuf,
}

impl Runtime {
    /// `runtime_tool` makes the built-in tools that act on the runtime itself, by name.
    pub(crate) fn open(
        home: Home,
        options: Options,
        runtime_tool: fn(&str, &WeakRuntime) -> Option<Arc<dyn Callable>>,
    ) -> Result<Self, Error> {
        let (policy, own_config) = (Policy::load()?, Config::load(&home.config_path())?);
        let (config, env) = (own_config.clone().under(&policy), Arc::new(home.env()?));
        let egress = Egress::new(&config.network, &env);
        let secrets = Secrets::new(home.root(), env.clone());
        let runner = Runner::new(&home, &config, egress.clone(), secrets.clone());
        // It takes about as long as finding the time zone, opening the store and loading a core.
        runner.preload();
        let zone = Zone::resolve(options.timezone.as_deref(), &env, &config)?;
        let store = Store::open(home.store_path())?;
        store.audit_policy(&Ok(policy.clone()))?;
        Ok(Self(Arc::new_cyclic(|shared| Shared {
            providers: Providers::new(
                config.providers.clone(),
                secrets.clone(),
                egress.clone(),
                options.models.clone(),
            ),
            cores: {
                let runtime = WeakRuntime(shared.clone());
                Cores::new(home.clone(), Box::new(move |name| runtime_tool(name, &runtime)))
            },
            projects: Projects::default(),
            approvals: Approvals::default(),
            budgets: Budgets::default(),
            announced: Announced::default(),
            failed_summaries: FailedSummaries::default(),
            tasks: Tasks::new(store.clone()),
            mcp: demiurge_tools::mcp::Pool::new(
                home.clone(),
                config.clone(),
                egress.clone(),
                secrets.clone(),
                store.clone(),
            ),
            warned: Mutex::default(),
            store,
            home,
            own_config,
            settings: Settings::new(policy, config, runner),
            env,
            zone,
            options,
            egress,
            secrets,
        })))
    }

    /// Takes up any change of the policy, and fails while that cannot be read. Every turn starts with this, and a
    /// long-lived process calls it between turns too.
    pub async fn follow_policy(&self) -> Result<(), Error> {
        let (loaded, settings) = (Policy::load(), self.0.settings.latest());
        if loaded.as_ref().is_ok_and(|policy| Arc::ptr_eq(policy, &settings.policy)) {
            return Ok(());
        }
        let is_news = self.store().audit_policy(&loaded)?;
        match &loaded {
            Ok(policy) if !settings.succeed(policy.clone(), &self.0.own_config) => return Ok(()),
            Ok(_) => tracing::info!("the policy changed, and was loaded again"),
            Err(faults) if is_news => tracing::error!("{faults}"),
            Err(_) => {}
        }
        // They were started under the old policy.
        Box::pin(self.0.mcp.close()).await;
        Ok(loaded.map(drop)?)
    }

    /// Refuses a message that is too long for a turn, in words that any sender may be shown.
    pub fn admit_message(&self, text: &str) -> Result<(), Error> {
        let limit = self.config().limits.inbound_message;
        if text.len() > limit.bytes() {
            return Err(Error::Refused(format!(
                "the message is longer than {limit} ({}); send it as an attachment",
                cite_limit("inbound_message")
            )));
        }
        Ok(())
    }

    /// The same for files that came as bytes.
    pub fn admit_files(&self, files: &[Attachment]) -> Result<(), Error> {
        let limit = self.config().limits.artifact;
        let is_too_large =
            |file: &Attachment| matches!(&file.content, AttachmentContent::Bytes(bytes) if bytes.len() > limit.bytes());
        if files.iter().any(is_too_large) {
            return Err(Error::Refused(format!("a file is limited to {limit} ({})", cite_limit("artifact"))));
        }
        Ok(())
    }

    /// The core of this id, or the default one, as it now is on disk. After an edit that breaks it, this goes on
    /// giving the last version that loaded. Once any core has been loaded, it waits neither for Git nor for a package
    /// change.
    pub fn core(&self, id: Option<&str>) -> Result<Arc<Core>, Error> {
        self.0.cores.get(id.unwrap_or(&self.config().runtime.default_core))
    }

    /// Compiles a core's code in the background. A long-lived process does this first, so that it has that version
    /// to go on with when an edit breaks the files.
    pub fn hold(&self, core: Arc<Core>) {
        let runner = self.runner().clone();
        tokio::spawn(async move { _ = runner.build(&core).await });
    }

    pub fn status(&self, core: &Core) -> Result<Status, Error> {
        let model = self.0.providers.model(&core.model)?;
        Ok(Status { provider: model.provider_id, model: model.name, workspace: self.workspace(core)?.path })
    }

    pub fn workspace(&self, core: &Core) -> Result<Workspace, Error> {
        self.workspace_from(core, self.0.options.launched_in.as_deref())
    }

    /// The workspace for a person who is at work in `folder`, which holds unless the operator has named another.
    pub fn workspace_from(&self, core: &Core, folder: Option<&Path>) -> Result<Workspace, Error> {
        Ok(self.home().workspace(core, self.env(), self.0.options.workspace.as_deref(), folder)?)
    }

    /// The rules for a turn of `core` that no other turn started.
    pub(crate) fn judge_for(&self, core: &Arc<Core>, sender: Sender) -> Result<Judge, Error> {
        let (rules, workspace) = (core.manifest.approval.rules.clone(), self.workspace(core)?.path);
        Ok(Judge { core: core.clone(), callers: Vec::new(), rules, sender, workspace })
    }

    /// Cancels the background tasks, and waits until all is on disk.
    pub async fn shutdown(&self) {
        self.0.tasks.stop_all().await;
        self.0.mcp.close().await;
        self.0.cores.revision().await;
        if let Err(error) = self.store().flush().await {
            tracing::error!("{error}");
        }
    }

    /// Names each session in which a background task has ended. Follow it with [`Runtime::task_report`].
    pub fn finished_tasks(&self) -> broadcast::Receiver<String> {
        self.0.tasks.finished()
    }

    /// What tells the session of the tasks that have ended, unless it has heard of them all. It waits for the session's
    /// turn, which may be about to collect the result itself, and no other starts until the lock is dropped.
    ///
    /// A turn with the report as its text marks its tasks as reported. So must whoever puts the report in a queue.
    pub async fn task_report(&self, session: &str) -> Option<(TaskReport, LockedSession)> {
        self.0.tasks.report(session).await
    }

    /// Waits for the child agents that run in the background.
    pub async fn wait_for_children(&self) {
        self.0.tasks.wait_for_children().await;
    }

    pub(crate) fn today(&self) -> Date {
        self.timezone().zone.to_datetime(Timestamp::now()).date()
    }

    /// Fails once today's tokens have reached `limits.daily_tokens`. Every call to a model comes here first.
    pub(crate) fn check_ceiling(&self) -> Result<(), Error> {
        let Some(ceiling) = self.config().limits.daily_tokens else { return Ok(()) };
        let spent = self.store().read(|view| view.tokens_on(self.today()))?.total();
        if spent < ceiling { Ok(()) } else { Err(Error::Ceiling { spent, ceiling }) }
    }

    /// Gives a warning that holds for as long as the process runs, the first time only.
    pub(crate) fn warn_once(&self, front: &dyn FrontEnd, warning: String) {
        if self.0.warned.lock().insert(warning.clone()) {
            front.warn(&warning);
        }
    }

    pub fn home(&self) -> &Home {
        &self.0.home
    }

    pub fn config(&self) -> &Config {
        &self.0.settings.latest().config
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    pub fn timezone(&self) -> &Zone {
        &self.0.zone
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn runner(&self) -> &Runner {
        &self.0.settings.latest().runner
    }

    pub fn egress(&self) -> &Egress {
        &self.0.egress
    }

    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }
}
