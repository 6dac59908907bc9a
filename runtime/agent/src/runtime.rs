//! What all the turns of one process share.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use demiurge_ctx::Runner;
use demiurge_egress::{Egress, Secrets};
use demiurge_providers::{Overrides, Providers};
use demiurge_store::{LockedSession, Store};
use demiurge_surface::{Config, Core, Env, Home, Workspace, Zone};
use jiff::Timestamp;
use jiff::civil::Date;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::approvals::Approvals;
use crate::budgets::Budgets;
use crate::catalog::Callable;
use crate::cores::Cores;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::judge::Judge;
use crate::request::Sender;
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
    config: Config,
    env: Arc<Env>,
    zone: Zone,
    options: Options,
    store: Store,
    runner: Runner,
    egress: Egress,
    secrets: Secrets,
    warned: Mutex<HashSet<String>>,
    pub providers: Providers,
    pub cores: Cores,
    pub approvals: Approvals,
    pub budgets: Budgets,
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
        let (config, env) = (home.config()?, Arc::new(home.env()?));
        let zone = Zone::resolve(options.timezone.as_deref(), &env, &config)?;
        let egress = Egress::new(&config.network, &env);
        let secrets = Secrets::new(home.root(), env.clone());
        let store = Store::open(home.store_path())?;
        Ok(Self(Arc::new_cyclic(|shared| Shared {
            runner: Runner::new(&home, &config, egress.clone(), secrets.clone()),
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
            approvals: Approvals::default(),
            budgets: Budgets::default(),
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
            config,
            env,
            zone,
            options,
            egress,
            secrets,
        })))
    }

    /// Refuses a message that is too long for a turn, in words that any sender may be shown.
    pub fn admit_message(&self, text: &str) -> Result<(), Error> {
        let limit = self.config().limits.inbound_message;
        if text.len() > limit.bytes() {
            return Err(Error::Refused(format!(
                "the message is longer than {limit} (limits.inbound_message); send it as an attachment"
            )));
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
        let Options { workspace, launched_in, .. } = &self.0.options;
        Ok(self.home().workspace(core, self.env(), workspace.as_deref(), launched_in.as_deref())?)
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
        &self.0.config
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
        &self.0.runner
    }

    pub fn egress(&self) -> &Egress {
        &self.0.egress
    }

    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }
}
