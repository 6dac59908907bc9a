//! Running one command to its end, its timeout or its cancellation, and reporting what it did.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::output::{Live, Tail};
use crate::native::{Auditor, Confinement, Traffic, met_a_closed_file};
use crate::{TaskOutcome, TaskStatus, ToolError, ToolResult};

/// How long to read on once the group is dead. Only a process that left the group can keep the pipes open.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// How often new output is shown. However much a command prints, a front end hears no more often than this.
const LIVE_PERIOD: Duration = Duration::from_millis(100);

/// Is given the last lines of the output whenever they have changed.
pub(super) type Watcher<'a> = &'a (dyn Fn(&str) + Sync);

/// What programs say when they find no network, as one that ignores its proxy does.
const NO_NETWORK: [&str; 5] =
    ["Network is unreachable", "Could not resolve host", "name resolution", "ENETUNREACH", "EAI_AGAIN"];

/// A command that has been approved.
pub(super) struct Launch {
    pub confinement: Confinement,
    pub command: Command,
    pub auditor: Auditor,
    pub timeout: Option<Duration>,
    /// The variables whose values must not appear in the output.
    pub secrets: Vec<(String, String)>,
}

pub(super) struct Finished {
    end: End,
    stdout: String,
    stderr: String,
    /// Why it may have missed a host.
    network_note: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Exited(i32),
    TimedOut(Duration),
    Cancelled,
}

impl Launch {
    pub(super) async fn run(
        self,
        cancel: &CancellationToken,
        watcher: Option<Watcher<'_>>,
    ) -> Result<Finished, ToolError> {
        // A secret that has been printed in part cannot be recognised yet, so such a command is shown only at its end.
        let (live, watcher) = (Live::default(), watcher.filter(|_| self.secrets.is_empty()));
        let failed = |error| ToolError::Failed(format!("The command could not be run: {error}."));
        let traffic = Traffic::new("terminal", self.auditor, hider(self.secrets.clone()));
        let mut process = self.confinement.spawn(self.command, traffic.clone()).map_err(failed)?;
        let pipes = (process.child.stdout.take(), process.child.stderr.take());
        let (mut stdout, mut stderr) = (Tail::new(&self.secrets), Tail::new(&self.secrets));
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let ended = CancellationToken::new();
        let supervise = async {
            let end = tokio::select! {
                status = process.child.wait() => status.map(|status| {
                    End::Exited(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
                }),
                () = tokio::time::sleep(timeout) => Ok(End::TimedOut(timeout)),
                () = cancel.cancelled() => Ok(End::Cancelled),
            };
            process.stop().await;
            ended.cancel();
            end
        };
        let show = async {
            let Some(watcher) = watcher else { return std::future::pending().await };
            loop {
                tokio::time::sleep(LIVE_PERIOD).await;
                live.news().iter().for_each(|lines| watcher(lines));
            }
        };
        let read = async {
            tokio::select! {
                biased;
                _ = async { tokio::join!(stdout.drain(pipes.0, &live), stderr.drain(pipes.1, &live)) } => {}
                () = async { ended.cancelled().await; tokio::time::sleep(LAST_OUTPUT).await } => {}
                () = show => {}
            }
        };
        let (end, ()) = tokio::join!(supervise, read);
        let (end, stdout, stderr) = (end.map_err(failed)?, stdout.text(), stderr.text());
        let went_round = self.confinement.limits_hosts() && NO_NETWORK.iter().any(|sign| stderr.contains(sign));
        let network_note = traffic.denials().or_else(|| {
            went_round.then(|| {
                "Commands reach only the hosts of confinement.network or the policy, and only through $HTTPS_PROXY."
                    .into()
            })
        });
        let finished = Finished { end, stdout, stderr, network_note };
        if let Some(watcher) = watcher {
            watcher(&(live.text().trim_end().to_owned() + &finished.notes()));
        }
        Ok(finished)
    }

    pub(super) async fn run_as_task(self, cancel: CancellationToken) -> TaskOutcome {
        match self.run(&cancel, None).await {
            Ok(finished) => {
                let status = match finished.end {
                    End::Exited(0) => TaskStatus::Succeeded,
                    End::Cancelled => TaskStatus::Cancelled,
                    End::Exited(_) | End::TimedOut(_) => TaskStatus::Failed,
                };
                TaskOutcome { status, summary: finished.report() }
            }
            Err(error) => TaskOutcome { status: TaskStatus::Failed, summary: error.to_string() },
        }
    }
}

/// A host's name arrives in lower case.
fn hider(secrets: Vec<(String, String)>) -> impl Fn(&str) -> String {
    move |text| {
        let hide = |text: String, (name, value): &(String, String)| {
            text.replace(&value.to_lowercase(), &format!("<redacted:{name}>"))
        };
        secrets.iter().fold(text.to_owned(), hide)
    }
}

impl Finished {
    fn report(&self) -> String {
        let mut report = match self.end {
            End::Exited(code) => format!("exit_code: {code}"),
            End::TimedOut(time) => {
                format!(
                    "timed_out: true (stopped after {} s; raise timeout_seconds or use background=true)",
                    time.as_secs()
                )
            }
            End::Cancelled => "cancelled: true".to_owned(),
        };
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                report += &format!("\n{name}:\n{}", text.trim_end_matches('\n'));
            }
        }
        report + &self.notes()
    }

    /// What confinement may have had to do with the outcome, each note on a new line.
    fn notes(&self) -> String {
        let mut notes = String::new();
        if self.end != End::Exited(0) && met_a_closed_file(&self.stderr) {
            notes += "\n[Commands are confined to the workspace, $TMPDIR, and reading the system's folders, toolchains and the skills' files. \
                The operator can open others with confinement.read or confinement.write in config.yaml.]";
        }
        notes.extend(self.network_note.iter().map(|note| format!("\n[{note}]")));
        notes
    }

    pub(super) fn into_result(self, cwd: &str) -> ToolResult {
        let exit_code = if let End::Exited(code) = self.end { Some(code) } else { None };
        let result = ToolResult { is_error: exit_code != Some(0), ..ToolResult::text(self.report()) };
        let timed_out = matches!(self.end, End::TimedOut(_));
        result.with_data(json!({"exit_code": exit_code, "timed_out": timed_out, "cwd": cwd, "stdout": self.stdout, "stderr": self.stderr}))
    }
}
