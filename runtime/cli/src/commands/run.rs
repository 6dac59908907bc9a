//! `demiurge run`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use demiurge_agent::{TurnReport, TurnRequest};
use demiurge_store::Tokens;
use demiurge_surface::Size;
use demiurge_surface::policy::cite_limit;
use serde_json::json;

use crate::app::App;
use crate::args::{SessionFlags, TurnFlags};
use crate::error::{CommandError, CommandResult, Explain};
use crate::mentions;
use crate::transcript::{Printer, attachment, cancel_on_interrupt};

/// Run one turn and print what it sends
///
/// Messages go to standard output, and notices and warnings to standard error. It asks no questions: a tool call that
/// needs approval is refused unless --approve names the tool.
#[derive(clap::Args)]
pub struct Args {
    /// The message. A `-` among its words stands for standard input, and `@PATH` sends a file of the workspace
    #[arg(required = true)]
    text: Vec<String>,
    /// Send a file with the message; may be repeated
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    #[command(flatten)]
    turn: TurnFlags,
    #[command(flatten)]
    session: SessionFlags,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match turn(app, args).await {
        Ok(report) => {
            app.ui.report(&report, |_| {})?;
            match report.error {
                Some(_) if app.ui.is_json() => Err(CommandError::reported()),
                Some(error) => Err(error.into()),
                None => Ok(()),
            }
        }
        // A script reads the same fields whether or not the turn could start.
        Err(error) if app.ui.is_json() => {
            let unstarted = json!({
                "ok": false, "session_id": null, "turn_id": null, "response": "", "result": null,
                "error": error.message(), "deliveries": [], "slots": [], "tool_calls": [],
                "usage": Tokens::default(), "kind": error.kind, "hints": error.hints,
            });
            app.ui.report(&unstarted, |_| {})?;
            Err(error.silenced())
        }
        Err(error) => Err(error),
    }
}

async fn turn(app: &App, args: Args) -> CommandResult<TurnReport> {
    let runtime = app.runtime_here(args.turn)?;
    let limit = runtime.config().limits.inbound_message;
    let dash = args.text.iter().position(|word| word == "-");
    let is_piped = dash.is_some() && !std::io::stdin().is_terminal();
    // Only the first dash is standard input, which can be read once.
    let (before, after) = dash.map_or((&args.text[..], &[][..]), |at| (&args.text[..at], &args.text[at + 1..]));
    let (before, after) = (before.join(" "), after.join(" "));
    let input = if dash.is_some() { piped_message(app, limit)? } else { String::new() };
    let text = paragraphs(&[&before, &input, &after]);
    let typed = if is_piped { paragraphs(&[&before, &after]) } else { text.clone() };
    let attachments = args.attach.iter().map(|path| attachment(path)).collect::<CommandResult<Vec<_>>>()?;
    if text.trim().is_empty() && attachments.is_empty() {
        return Err(CommandError::usage("the message is empty"));
    }
    if dash.is_some() && input.trim().is_empty() {
        app.ui.warn("standard input was empty, so `-` adds nothing to the message");
    }
    let flags = app.session_flags(args.session);
    let mut request = TurnRequest::new(runtime.core(app.core_flag())?, text);
    request.session = flags.session(&runtime, &request.core.id)?;
    request.approved_tools = flags.approve;
    request.attachments = attachments;
    request.is_command = (!is_piped || !before.is_empty())
        && request.text.starts_with('/')
        && runtime.is_own_command(&request.core, None, &request.text);
    if typed.contains('@') {
        mentions::attach(&app.ui, &typed, &runtime, &mut request)?;
    }
    if is_piped {
        request.marks.add(&demiurge_agent::Marks::both("piped input"));
        request.typed_part = Some(typed);
    }
    app.warm(runtime.runner()).await?;

    let cancel = request.cancel.clone();
    let work = async {
        let report = runtime.turn(request, Printer::new(&app.ui)).await;
        cancel.run_until_cancelled(runtime.wait_for_children()).await;
        runtime.shutdown().await;
        report
    };
    let report = cancel_on_interrupt(&cancel, work).await;
    if dash.is_none() && has_unread_input() {
        app.ui.warn("standard input was not read; put `-` among the words to add it to the message");
    }
    Ok(report)
}

fn paragraphs(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// It only asks how much is waiting, since reading could block on a pipe that stays open. It is asked after the turn,
/// when a slow writer has had time to write.
fn has_unread_input() -> bool {
    let input = std::io::stdin();
    !input.is_terminal() && rustix::io::ioctl_fionread(&input).is_ok_and(|bytes| bytes > 0)
}

fn piped_message(app: &App, limit: Size) -> CommandResult<String> {
    if std::io::stdin().is_terminal() {
        app.ui.note("Type the message, and end it with Ctrl-D.");
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(limit.bytes() as u64 + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    if bytes.len() > limit.bytes() {
        let message = format!("the message is past the limit of {limit} ({})", cite_limit("inbound_message"));
        return Err(CommandError::failed(message).hint("send it as a file, with --attach"));
    }
    let text = String::from_utf8(bytes).map_err(|_| CommandError::usage("standard input is not UTF-8 text"));
    let text = text.hint("convert it to UTF-8, or send it as a file, with --attach")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end_matches('\n').to_owned())
}
