//! Approval prompts and the model's questions.

use std::io;

use demiurge_agent::{Approval, ApprovalRequest, Preview};
use tokio_util::sync::CancellationToken;

use super::editor::{Editor, Read};
use super::events::Question;
use crate::transcript::show_markdown;
use crate::ui::{Text, Ui, screen};

/// Puts a question to the user. Ctrl-C leaves it unanswered and cancels the turn.
pub async fn ask(editor: &Editor, question: Question, cancel: &CancellationToken) -> io::Result<()> {
    let ui = &editor.ui;
    match question {
        Question::Approve(request, mut answer) if !answer.is_closed() => {
            ui.lines(approval_card(&request, screen().0));
            let prompt = match (&request.always, &request.save) {
                (Some(_), Some(_)) => "Allow? yes / always in this session / save / no: ",
                (Some(_), None) => "Allow? yes / always in this session / no: ",
                (None, Some(_)) => "Allow? yes / save / no: ",
                (None, None) => "Allow? yes / no: ",
            };
            while let Some(line) = line(editor, prompt, answer.closed(), cancel).await? {
                match approval(&line).filter(|approval| request.offers(approval)) {
                    Some(approval) => {
                        _ = answer.send(approval);
                        break;
                    }
                    None => ui.line(
                        Text::new().dim("Type the first letter of an answer, then Enter. A reason may follow `no`."),
                    ),
                }
            }
        }
        Question::Clarify { question, choices, mut answer } if !answer.is_closed() => {
            show_choices(ui, &question, &choices);
            while let Some(line) = line(editor, "? ", answer.closed(), cancel).await? {
                let chosen = line.trim().parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
                if !line.trim().is_empty() {
                    _ = answer.send(chosen.cloned().unwrap_or(line));
                    break;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

async fn line(
    editor: &Editor,
    prompt: &'static str,
    withdrawn: impl Future<Output = ()>,
    cancel: &CancellationToken,
) -> io::Result<Option<String>> {
    match editor.answer(prompt, withdrawn).await? {
        Read::Line(line) => return Ok(Some(line)),
        Read::Paused(_) => editor.ui.line(Text::new().dim("The question was withdrawn.")),
        Read::Interrupted { .. } | Read::Ended => cancel.cancel(),
    }
    Ok(None)
}

/// There is no default, so that an Enter meant for something else decides nothing.
fn approval(line: &str) -> Option<Approval> {
    let line = line.trim();
    let (word, rest) =
        line.split_at(line.find(|c: char| c.is_whitespace() || ",:.!".contains(c)).unwrap_or(line.len()));
    match word.to_lowercase().as_str() {
        "n" | "no" => Some(Approval::refused_with(rest)),
        // A yes with more words after it may be a yes on a condition.
        _ if !rest.is_empty() => None,
        "y" | "yes" => Some(Approval::Once),
        "a" | "always" => Some(Approval::Session),
        "s" | "save" => Some(Approval::Saved),
        _ => None,
    }
}

/// Every line of the call's own text stands behind a bar, so that it cannot pass for the prompt's.
fn approval_card(request: &ApprovalRequest, width: usize) -> Vec<Text> {
    let body = match &request.preview {
        Preview::None => Text::from(&request.summary),
        Preview::Command(command) => Text::new().dim("$ ").bold(command),
        Preview::Diff(diff) => Text::diff(diff),
        Preview::Text(text) => Text::from(&request.summary).plain("\n").plain(text.trim_end()),
    };
    let body = body.wrap(width.saturating_sub(2));
    let mut lines = vec![Text::new()];
    lines.extend(Text::new().warn("╭ ").bold(&request.tool).plain(", asked by ").plain(&request.asker).wrap(width));
    lines.extend(body.iter().map(|line| Text::new().warn("│ ").append(line)));
    let overflow = (body.len() + 4 > screen().1).then(|| format!("{} lines: scroll up to read them all", body.len()));
    for warning in request.warnings.iter().chain(&overflow) {
        lines.extend(Text::new().warn("! ").warn(warning).wrap(width));
    }
    let no = Some("say why after it, and that is passed on".to_owned());
    for (answer, meaning) in [("always", &request.always), ("save", &request.save), ("no", &no)] {
        let Some(meaning) = meaning.as_ref().map(|meaning| meaning.replace(['\n', '\r'], " ")) else { continue };
        lines.extend(Text::new().bold(answer).dim(format_args!(": {meaning}")).wrap(width));
    }
    lines
}

fn show_choices(ui: &Ui, question: &str, choices: &[String]) {
    ui.line("");
    show_markdown(ui, question);
    for (index, choice) in choices.iter().enumerate() {
        ui.paragraph(2, Text::new().accent(format_args!("{}. ", index + 1)).plain(choice));
    }
    if !choices.is_empty() {
        ui.line(Text::new().dim("Type a number, or an answer of your own."));
    }
}
