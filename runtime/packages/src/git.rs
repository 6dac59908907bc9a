//! Fetches a Git repository of packages with the `git` program.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Result, refuse};

/// Whether a location given to `package repo add` is a Git address rather than a folder.
pub(crate) fn is_url(location: &str) -> bool {
    let scp_like = location.split_once(':').is_some_and(|(host, _)| host.contains('@') && !host.contains('/'));
    location.contains("://") || scp_like || location.trim_end_matches('/').ends_with(".git")
}

/// An address without the password or token that it may hold.
pub(crate) fn shown(address: &str) -> String {
    match url::Url::parse(address) {
        Ok(mut url) if url.scheme().starts_with("http") || url.password().is_some() => {
            let _ = (url.set_password(None), url.set_username(""));
            url.into()
        }
        _ => address.to_owned(),
    }
}

/// Puts the files of `url` at `reference` in the new folder `into`.
pub(crate) fn fetch(url: &str, reference: Option<&str>, into: &Path) -> Result<()> {
    let hidden = |cause: String| cause.replace(url, &shown(url));
    if let Err(cause) = run(git(None).args(["clone", "--quiet", "--no-checkout", "--template=", "--", url]).arg(into)) {
        refuse!("cannot fetch {}: {}", shown(url), hidden(cause));
    }
    let wanted = reference.unwrap_or("HEAD");
    let Some(commit) = [format!("origin/{wanted}"), wanted.to_owned()].iter().find_map(|name| resolve(into, name))
    else {
        refuse!("{} has no branch, tag or commit `{wanted}`", shown(url));
    };
    match run(git(Some(into)).args(["checkout", "--quiet", "--force", "--detach", &commit])) {
        Ok(_) => Ok(()),
        Err(cause) => refuse!("cannot check out `{wanted}` of {}: {}", shown(url), hidden(cause)),
    }
}

/// The commit that a checkout made by [`fetch`] is at.
pub(crate) fn commit(checkout: &Path) -> Option<String> {
    resolve(checkout, "HEAD")
}

fn resolve(checkout: &Path, name: &str) -> Option<String> {
    run(git(Some(checkout)).args([
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        &format!("{name}^{{commit}}"),
    ]))
    .ok()
}

/// The operator's own Git settings apply, for credentials and proxies. Hooks and transports that run programs do not.
fn git(checkout: Option<&Path>) -> Command {
    let mut command = Command::new("git");
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        command.env_remove(variable);
    }
    command.env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh").env("GIT_TERMINAL_PROMPT", "0");
    command.env("GIT_LFS_SKIP_SMUDGE", "1").stdin(Stdio::null());
    command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.autocrlf=false"]);
    command.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"]);
    if let Some(checkout) = checkout {
        command.arg("-C").arg(checkout).arg("--git-dir=.git");
    }
    command
}

fn run(command: &mut Command) -> Result<String, String> {
    let output =
        command.output().map_err(|error| format!("the `git` program could not be run ({error}); install Git"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ");
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
