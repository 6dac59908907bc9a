//! Questions. Each takes the flag that answers it, and declines with that flag's name when nobody is there to ask.

use std::io::IsTerminal;

use dialoguer::{Confirm, Input, Password, Select};

use super::{Stream, Text, Ui, clean, progress};
use crate::error::{CommandError, CommandResult};

impl Ui {
    /// Whether a person can be asked.
    pub fn is_interactive(&self) -> bool {
        !self.is_json() && std::io::stdin().is_terminal() && Stream::Err.is_terminal()
    }

    /// Goes on only after a yes: `ui.confirm("Install it?", "--yes")?`.
    pub fn confirm(&self, question: &str, flag: &str) -> CommandResult {
        if self.yes_or_no(question, false, flag)? { Ok(()) } else { Err(CommandError::declined("nothing was changed")) }
    }

    pub fn yes_or_no(&self, question: &str, default: bool, flag: &str) -> CommandResult<bool> {
        self.ask(question, flag, |prompt| {
            Confirm::new().with_prompt(prompt).default(default).wait_for_newline(true).interact_opt()
        })
    }

    /// A line of text, which may be empty if there is no default.
    pub fn input(&self, question: &str, default: Option<&str>, flag: &str) -> CommandResult<String> {
        self.ask(question, flag, |prompt| {
            let input = Input::<String>::new().with_prompt(prompt).allow_empty(true);
            let input = match default {
                Some(default) => input.default(clean(default)),
                None => input,
            };
            input.interact_text().map(Some)
        })
    }

    /// A line of text that is not echoed.
    pub fn password(&self, question: &str, flag: &str) -> CommandResult<String> {
        self.ask(question, flag, |prompt| {
            Password::new().with_prompt(prompt).allow_empty_password(true).interact().map(Some)
        })
    }

    /// The index of one of `choices`.
    pub fn select(
        &self,
        question: &str,
        choices: &[impl AsRef<str>],
        default: usize,
        flag: &str,
    ) -> CommandResult<usize> {
        self.ask(question, flag, |prompt| {
            Select::new().with_prompt(prompt).items(one_line_each(choices)).default(default).interact_opt()
        })
    }

    fn ask<T>(
        &self,
        question: &str,
        flag: &str,
        interact: impl FnOnce(String) -> dialoguer::Result<Option<T>>,
    ) -> CommandResult<T> {
        if !self.is_interactive() {
            let why = if self.is_json() { "with --json" } else { "without a terminal" };
            return Err(CommandError::declined(format!("cannot ask {why}: {question}")).hint(format!("pass {flag}")));
        }
        progress::suspended(|| interact(clean(question)))?.ok_or_else(|| CommandError::declined("cancelled"))
    }
}

fn one_line_each(choices: &[impl AsRef<str>]) -> Vec<String> {
    let room = super::screen().0.saturating_sub(6);
    choices.iter().map(|choice| Text::from(choice).shorten(room).to_string()).collect()
}
