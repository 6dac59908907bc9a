//! Skills and schedules that the model wrote carry the marks of the session that wrote them. The marks are kept by
//! the text's digest, so they follow it through a rename or a rollback, and end when the operator edits it.

use demiurge_grants::flow::{Marks, in_words};
use demiurge_store::View;
use demiurge_surface::{Core, Schedule};

use crate::error::Error;
use crate::runtime::Runtime;

pub(crate) fn digest(text: &str) -> String {
    blake3::hash(text.trim().as_bytes()).to_string()
}

/// The marks of the text with this digest, which `what` names. Text that the operator wrote has no record.
/// `scope` is the id of the core that holds it, or stands for a trusted folder.
pub(crate) fn marks(view: &View<'_>, scope: &str, digest: &str, what: &str) -> demiurge_store::Result<Option<Marks>> {
    Ok(view.writer(scope, digest)?.map(|writer| {
        let read = in_words(if writer.is_untrusted() { &writer.untrusted } else { &writer.private });
        // A writer that had read this very text would otherwise be quoted again at every edit.
        let what = if read.contains(what) { what.to_owned() } else { format!("{what}, written after reading {read}") };
        Marks::new(&what, writer.is_untrusted(), writer.is_private())
    }))
}

impl Runtime {
    /// The marks of a schedule's prompt, unless the operator wrote it.
    pub fn schedule_writer(&self, core: &Core, schedule: &Schedule) -> Result<Option<Marks>, Error> {
        if schedule.trust.name().is_some() {
            return Ok(Some(schedule.trust.untrusted_package().map(Marks::of_package).unwrap_or_default()));
        }
        let (digest, what) = (digest(&schedule.manifest.prompt), format!("the schedule {}", schedule.id));
        Ok(self.store().read(|view| marks(view, &core.id, &digest, &what))?)
    }
}
