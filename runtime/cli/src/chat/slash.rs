//! Slash commands: the few that only the terminal has, in front of those that it shares with the channels.

use clap::{Parser, ValueEnum};
use demiurge_agent::{Command, CoreCommand, TurnRequest};
use demiurge_surface::config::BusyMode;

use super::Chat;
use crate::args::ToolDisplay;
use crate::commands::Cli;
use crate::error::{CommandError, CommandResult};
use crate::transcript::{attachment, show_markdown};
use crate::ui::{Table, Text, screen};

/// Each one's name, arguments and summary.
const OWN: [(&str, &str, &str); 5] = [
    ("doctor", "", "Look over the home and its settings"),
    ("attach", "FILE", "Send a file with the next message"),
    ("tool-display", "[quiet|summary|full]", "Show or set how much of a tool call is shown"),
    ("busy", "[interrupt|queue]", "Show or set what a message sent during a turn does"),
    ("exit", "", "Leave the chat"),
];

const KEYS: &str = "@path sends a file, Tab completes that or a command, Alt-Enter starts a new line, and Ctrl-R searches earlier lines. \
                    Ctrl-C cancels a turn, and Ctrl-D leaves.";

/// The name and the rest of a line that is a command. One that starts with a path, like `/etc/hosts`, is a message.
pub fn split(line: &str) -> Option<(String, &str)> {
    let line = line.trim().strip_prefix('/')?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '-' || c == '_');
    is_name.then(|| (name.to_ascii_lowercase(), rest.trim()))
}

impl Chat<'_> {
    /// The name and summary of every command.
    pub(super) fn commands(&self) -> Vec<(String, String)> {
        let Ok(core) = self.runtime.core(self.app.core_flag()) else { return Vec::new() };
        let shared = Command::of(&core).map(|command| (command.name, command.summary));
        let builtin = shared.chain(OWN.map(|(name, _, summary)| (name, summary)));
        let own = CoreCommand::all(&core).into_iter().chain(self.runtime.workspace_commands(&core, None));
        let own = own.map(|command| (command.name, command.summary));
        builtin.map(|(name, summary)| (name.to_owned(), summary.to_owned())).chain(own).collect()
    }

    /// Whether `line` invokes one of the core's own commands, or one of its skills.
    pub(super) fn is_cores_command(&self, line: &str) -> bool {
        line.trim_start().starts_with('/')
            && self.runtime.core(self.app.core_flag()).is_ok_and(|core| self.runtime.is_own_command(&core, None, line))
    }

    fn unknown(&self, name: &str) -> CommandError {
        let commands = self.commands();
        let hint = match demiurge_grants::nearest(name, commands.iter().map(|(name, _)| name.as_str())) {
            Some(nearest) => format!("did you mean /{nearest}?"),
            None => "/help lists the commands, and /doctor any that did not load".to_owned(),
        };
        CommandError::usage(format!("there is no command /{name}")).hint(hint)
    }

    pub(super) async fn command(&mut self, name: &str, rest: &str) -> CommandResult {
        let ui = &self.app.ui;
        match name {
            "exit" | "quit" => self.is_over = true,
            "stop" | "interrupt" => ui.line("No turn is running."),
            "help" if demiurge_agent::help_topic(&*self.runtime.core(self.app.core_flag())?, rest, true).is_none() => {
                self.help()?
            }
            "trace" | "last" if rest.is_empty() || rest == "last" => {
                self.run(&["trace", "--session", &self.session]).await?
            }
            "trace" => self.run(&["trace", "--", rest]).await?,
            "doctor" => self.run(&["doctor"]).await?,
            "attach" if rest.is_empty() => return Err(CommandError::usage("write /attach FILE")),
            "attach" => {
                let file = attachment(&demiurge_surface::expand_tilde(rest.trim_matches(['"', '\'']).as_ref()))?;
                ui.line(format!("{} goes with your next message.", file.filename));
                self.attachments.push(file);
            }
            "tool-display" => {
                if !rest.is_empty() {
                    let usage = |_| CommandError::usage("write /tool-display quiet, summary or full");
                    self.view.tool_display = ToolDisplay::from_str(rest, true).map_err(usage)?;
                }
                ui.line(match self.view.tool_display {
                    ToolDisplay::Quiet => "Tool calls are not shown.",
                    ToolDisplay::Summary => "Tool calls are shown in summary.",
                    ToolDisplay::Full => "Tool calls are shown in full.",
                });
            }
            "busy" => {
                match rest.to_ascii_lowercase().as_str() {
                    "" => {}
                    "interrupt" => self.busy_mode = BusyMode::Interrupt,
                    "queue" => self.busy_mode = BusyMode::Queue,
                    _ => return Err(CommandError::usage("write /busy interrupt or /busy queue")),
                }
                ui.line(match self.busy_mode {
                    BusyMode::Interrupt => "A message sent during a turn cancels it.",
                    BusyMode::Queue => "A message sent during a turn waits for it.",
                });
            }
            _ => {
                let reply = self.shared_command(format!("/{name} {rest}")).await?.ok_or_else(|| self.unknown(name))?;
                if name == "clear" && self.editor.is_some() {
                    ui.erase(screen().1);
                }
                if !reply.text.is_empty() {
                    show_markdown(ui, &reply.text);
                }
                if let Some(session) = reply.switch_to.filter(|session| *session != self.session) {
                    self.session = session;
                    self.recap()?;
                }
                if let Some(retry) = reply.again {
                    let mut request = TurnRequest::new(self.runtime.core(self.app.core_flag())?, "");
                    retry.apply(&mut request);
                    self.turn(request).await?;
                }
            }
        }
        Ok(())
    }

    /// Runs one of `demiurge`'s own commands, with the chat's home and core.
    async fn run(&self, words: &[&str]) -> CommandResult {
        match Cli::try_parse_from(["demiurge"].iter().chain(words))?.command {
            Some(command) => command.run(self.app).await,
            None => Ok(()),
        }
    }

    fn help(&self) -> CommandResult {
        let (core, mut table) = (self.runtime.core(self.app.core_flag())?, Table::default());
        for command in Command::of(&core) {
            table.row([Text::new().accent(command.usage), command.summary.into()]);
        }
        for (name, arguments, summary) in OWN {
            table.row([Text::new().accent(format!("/{name} {arguments}").trim_end()), summary.into()]);
        }
        for command in CoreCommand::listed(&core) {
            table.row([Text::new().accent(&command.usage), command.summary.into()]);
        }
        self.app.ui.table(&table);
        if self.editor.is_some() {
            self.app.ui.line("");
            self.app.ui.paragraph(0, Text::new().dim(KEYS));
        }
        Ok(())
    }
}
