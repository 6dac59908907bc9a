//! The user's Git identity, for a command whose `HOME` is a scratch folder.
//!
//! Their own settings stay closed, since those can hold tokens and name credential helpers. Git itself is asked for the
//! few that are passed on, so that `includeIf` gives each repository the address that it has outside.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

/// Who commits, and what would otherwise make a commit or a merge differ from the user's own.
const PASSED_ON: &str = r"^((user|author|committer)\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile)|pull\.(rebase|ff)|merge\.conflictstyle|safe\.directory)$";
/// What Git needs in order to find the user's settings.
const LOCATIONS: [&str; 3] = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
pub(super) const IDENTITY: [&str; 5] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];
/// A repository's own settings can include a named pipe, on which Git would wait for ever.
const PATIENCE: Duration = Duration::from_secs(5);

/// Files to put in a command's `HOME`, by their names there. Being global settings, they yield to a repository's own.
/// `git` is a program that no command can have written, and `git config` starts no other.
pub(super) async fn home_files(
    git: &Path,
    cwd: &Path,
    may_read: impl Fn(&Path) -> bool,
) -> Vec<(&'static str, String)> {
    let mut command = Command::new(git);
    command.args(["--no-pager", "config", "--null", "--show-scope", "--get-regexp", PASSED_ON]).current_dir(cwd);
    command.env_clear().envs(LOCATIONS.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.env("PATH", super::SYSTEM_PATH).stdin(Stdio::null()).kill_on_drop(true);
    let Ok(Ok(output)) = tokio::time::timeout(PATIENCE, command.output()).await else { return Vec::new() };

    let config_home = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| "~/.config".into(), PathBuf::from);
    let (mut settings, mut ignored) = (String::new(), config_home.join("git/ignore"));
    let listed = String::from_utf8_lossy(&output.stdout);
    let mut fields = listed.split('\0');
    while let Some((scope, entry)) = fields.next().zip(fields.next()) {
        let Some((key, value)) = entry.split_once('\n').filter(|_| scope == "global") else { continue };
        if key == "core.excludesfile" {
            ignored = value.into();
        } else if let Some((section, name)) = key.split_once('.') {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = writeln!(settings, "[{section}]\n\t{name} = \"{value}\"");
        }
    }
    // Without it, `git add` would take in what the user keeps out of every repository.
    let ignored = demiurge_surface::expand_tilde(&ignored);
    let ignored = (may_read(&ignored)).then(|| demiurge_surface::files::read_text(&ignored).ok()).flatten();
    [(".gitconfig", settings)].into_iter().chain(ignored.map(|names| (".config/git/ignore", names))).collect()
}
