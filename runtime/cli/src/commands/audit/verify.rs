//! `demiurge audit verify`.

use demiurge_store::{AuditHash, Chain};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::records::{Records, count, counted};
use crate::ui::{Text, Ui};

pub(super) fn run(app: &App, head: Option<AuditHash>) -> CommandResult {
    let records = Records::open(app)?;
    let progress = app.ui.progress("Verifying the audit");
    let verified = records.store.read(|view| view.verify_audit(head))?;
    drop(progress);
    if let Some(head) = head
        && verified.restored.iter().chain([&verified.own]).all(|chain| chain.given_head.is_none())
    {
        return Err(missing(head, &verified.own));
    }
    let mut report = json!(verified);
    report["ok"] = true.into();
    app.ui.report(&report, |ui| {
        show(ui, &records, "The audit's chain", &verified.own);
        verified.restored.iter().for_each(|chain| show(ui, &records, "A chain that came with a backup", chain));
        if verified.unchained > 0 {
            let entries = counted(verified.unchained, "entry is", "entries are");
            ui.line(Text::new().dim(format!("{entries} from before the chain began, and cannot be verified.")));
        }
    })
}

fn missing(head: AuditHash, own: &Chain) -> CommandError {
    let error = CommandError::failed(format!(
        "no entry has the hash {head}: entries up to that head were changed or cut off, or it is another home's"
    ));
    match own.pruned {
        0 => error,
        pruned => {
            error.hint(format!("retention has deleted the entries up to number {pruned}, and with them their heads"))
        }
    }
}

fn show(ui: &Ui, records: &Records, name: &str, chain: &Chain) {
    let since = chain.since.map(|time| format!(" since {}", records.time(time))).unwrap_or_default();
    let entries = counted(chain.entries, "entry", "entries");
    ui.line(Text::from(name).plain(" is ").good("whole").plain(format!(", with {entries}{since}.")));
    if chain.pruned > 0 {
        ui.line(format!("Retention has deleted its entries up to number {}.", count(chain.pruned)));
    }
    if let Some(seq) = chain.given_head {
        ui.line(format!(
            "The head that you gave is that of entry {}, and all that is kept up to it is unchanged.",
            count(seq)
        ));
    }
    ui.line(Text::from("head ").accent(chain.head));
}
