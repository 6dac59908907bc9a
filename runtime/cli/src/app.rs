//! What every command starts from: the output layer, the global flags, and the home that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_agent::Runtime;
use demiurge_ctx::Runner;
use demiurge_egress::{Egress, Secrets};
use demiurge_surface::{Config, Core, Home, Templates, Zone};
use demiurge_telemetry::{Exporter, Settings};
use parking_lot::Mutex;

use crate::args::{Flags, SessionFlags, ToolDisplay, TurnFlags, named_zone};
use crate::error::{CommandError, CommandResult};
use crate::ui::Ui;

pub struct App {
    pub ui: Ui,
    flags: Flags,
    /// Those that may have spans left to send when the command ends.
    exporters: Mutex<Vec<Arc<Exporter>>>,
}

impl App {
    pub fn new(ui: Ui, flags: Flags) -> Self {
        Self { ui, flags, exporters: Mutex::default() }
    }

    /// The runtime home, which may not exist.
    pub fn home(&self) -> CommandResult<Home> {
        Ok(Home::locate(self.flags.global.home.as_deref())?)
    }

    /// The runtime home, for a command that has nothing to do without one.
    pub fn existing_home(&self) -> CommandResult<Home> {
        let home = self.home()?;
        if !home.exists() {
            let error = CommandError::failed(format!("there is no runtime home at {}", home.root().display()));
            return Err(error.hint("create it with `demiurge init`, or choose another with --home"));
        }
        Ok(home)
    }

    /// The runtime home, created if this is its first use.
    pub fn ready_home(&self) -> CommandResult<Home> {
        let home = self.home()?;
        let is_new = !home.exists();
        home.create_from(&Templates::locate(self.agents_root())?)?;
        if is_new {
            demiurge_revisions::Revisions::of(&home).autosave(Some("Create the runtime home"));
        }
        Ok(home)
    }

    /// The core that `--core` names, or else the home's default one.
    pub fn core_id(&self, home: &Home) -> CommandResult<String> {
        match self.core_flag() {
            Some(id) => Ok(id.to_owned()),
            None => Ok(home.config()?.runtime.default_core),
        }
    }

    pub fn load_core(&self, home: &Home) -> CommandResult<Core> {
        Ok(home.load_core(&self.core_id(home)?)?)
    }

    /// The time zone, for a command that starts no turn.
    pub fn zone(&self, home: &Home) -> CommandResult<Zone> {
        match &self.flags.turn.timezone {
            Some(name) => named_zone(name),
            None => Ok(Zone::resolve(None, &home.env()?, &Config::load(&home.config_path())?)?),
        }
    }

    /// What runs slots and tools, for a command that starts no turn.
    pub fn runner(&self, home: &Home) -> CommandResult<Runner> {
        let (config, env) = (home.config()?, home.env()?);
        Ok(Runner::new(home, &config, Egress::new(&config.network, &env), Secrets::new(home.root(), env)))
    }

    /// What runs turns, for a command with these turn flags.
    pub fn runtime(&self, own: TurnFlags) -> CommandResult<Runtime> {
        self.open_runtime(own, None)
    }

    /// The same for a person at work in a folder, which is then the default workspace.
    pub fn runtime_here(&self, own: TurnFlags) -> CommandResult<Runtime> {
        self.open_runtime(own, std::env::current_dir().ok())
    }

    fn open_runtime(&self, own: TurnFlags, launched_in: Option<PathBuf>) -> CommandResult<Runtime> {
        let TurnFlags { provider, model, fake_script, workspace, timezone } = self.turn_flags(own);
        timezone.as_deref().map(named_zone).transpose()?;
        let home = self.ready_home()?;
        home.env()?.warnings.iter().for_each(|warning| self.ui.warn(warning.to_string()));
        let runtime = Runtime::builder(home).provider(provider.as_deref()).model(model.as_deref());
        let runtime = runtime.fake_script(fake_script).timezone(timezone.as_deref());
        let runtime = runtime.workspace(workspace).launched_in(launched_in).open()?;
        // Turns matter more than their spans, so a bad setting stops only those.
        if let Err(error) = self.export_spans(&runtime) {
            self.ui.warn(format!("no spans are sent: {}", error.message().unwrap_or_default()));
        }
        Ok(runtime)
    }

    fn export_spans(&self, runtime: &Runtime) -> CommandResult {
        let Some(settings) = Settings::read(runtime.env())? else { return Ok(()) };
        Settings::unsupported(runtime.env()).for_each(|setting| self.ui.warn(setting.to_string()));
        let exporter = Exporter::start(settings, runtime.egress().clone())?;
        runtime.store().observe(exporter.clone());
        self.exporters.lock().push(exporter);
        Ok(())
    }

    /// Sends the last spans. Call it once the command has ended, outside the async runtime and while that still runs.
    pub fn flush_spans(&self) {
        self.exporters.lock().drain(..).for_each(|exporter| exporter.finish());
    }

    /// Loads the Python guest, with a spinner on the one occasion when it has to be compiled. Libraries get one too.
    pub async fn warm(&self, runner: &Runner) -> CommandResult {
        let ui = self.ui.clone();
        runner.show_progress(Box::new(move |step| Box::new(ui.progress(step.to_owned()))));
        let (ui, (keep, _shown)) = (self.ui.clone(), std::sync::mpsc::channel());
        Ok(runner
            .warm(move || drop(keep.send(ui.progress("Compiling the Python sandbox, which is done only once"))))
            .await?)
    }

    pub fn tool_display(&self) -> Option<ToolDisplay> {
        self.flags.tool_display
    }

    /// `--home`, if it was given.
    pub fn home_flag(&self) -> Option<&Path> {
        self.flags.global.home.as_deref()
    }

    /// `--core`, if it was given.
    pub fn core_flag(&self) -> Option<&str> {
        self.flags.global.core.as_deref()
    }

    /// `--agents-root`, if it was given.
    pub fn agents_root(&self) -> Option<&Path> {
        self.flags.agents_root.as_deref()
    }

    /// A command's own turn flags, completed by those that came before the command.
    pub fn turn_flags(&self, own: TurnFlags) -> TurnFlags {
        own.or(self.flags.turn.clone())
    }

    pub fn session_flags(&self, own: SessionFlags) -> SessionFlags {
        let before = self.flags.session.clone();
        let approve = self.approved(&own.approve);
        SessionFlags { approve, ..if own.names_a_session() { own } else { before } }
    }

    /// What `--approve` names before the command, and then the command's `own`.
    pub fn approved(&self, own: &[String]) -> Vec<String> {
        [&self.flags.session.approve[..], own].concat()
    }
}
