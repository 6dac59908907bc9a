//! A change to one file: worked out first, shown as a diff, and then written whole or not at all.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cap_std::fs::OpenOptions;
use demiurge_grants::Name;
use similar::TextDiff;

use super::Place;
use super::place::MAX_EDITED_BYTES;
use crate::{Needs, Preview, ToolError};

/// After this long the diff is coarser, but still true.
pub(super) const DIFF_TIME: Duration = Duration::from_secs(1);

/// New text for a file, and what the file held when the text was worked out.
pub(crate) struct Edit {
    pub place: Place,
    pub diff: String,
    before: Option<Vec<u8>>,
    after: String,
}

impl Edit {
    /// Replaces or creates the file.
    pub(crate) fn whole(place: Place, after: String) -> Result<Self, ToolError> {
        let before = place.contents()?;
        Self::new(place, before, after)
    }

    /// Rewrites the text of a file that exists.
    pub(crate) fn rewrite(
        place: Place,
        change: impl FnOnce(&str) -> Result<String, ToolError>,
    ) -> Result<Self, ToolError> {
        let before = place.contents()?.ok_or_else(|| place.fault(io::ErrorKind::NotFound.into()))?;
        let not_text =
            |_| ToolError::Failed(format!("{} is not UTF-8 text, and patching would damage it.", place.name));
        let after = change(str::from_utf8(&before).map_err(not_text)?)?;
        Self::new(place, Some(before), after)
    }

    fn new(place: Place, before: Option<Vec<u8>>, after: String) -> Result<Self, ToolError> {
        check_size(after.len())?;
        let old = String::from_utf8_lossy(before.as_deref().unwrap_or_default());
        let old_name = if before.is_some() { format!("a/{}", place.name) } else { "/dev/null".to_owned() };
        let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old.as_ref(), after.as_str());
        let diff = lines.unified_diff().header(&old_name, &format!("b/{}", place.name)).to_string();
        Ok(Self { place, diff, before, after })
    }

    pub(crate) fn after(&self) -> &str {
        &self.after
    }

    pub(crate) fn needs(&self) -> Needs {
        let action = if self.before.is_some() { "Change" } else { "Create" };
        self.place.needs(action, Name::FsWrite).showing(Preview::Diff(self.diff.clone()))
    }

    /// Writes the file, unless it has changed since the diff was made.
    pub(crate) fn apply(&self, create_folders: bool) -> Result<(), ToolError> {
        if self.place.contents()? != self.before {
            let name = &self.place.name;
            return Err(ToolError::Failed(format!(
                "{name} changed in the meantime and was left alone. Read it again."
            )));
        }
        self.write(create_folders).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ToolError::Failed(format!("The folder of {} does not exist.", self.place.name)),
            _ => self.place.fault(error),
        })
    }

    fn write(&self, create_folders: bool) -> io::Result<()> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let (folder, name) = self.place.parent(create_folders)?;
        let permissions = folder.symlink_metadata(name).ok().map(|old| old.permissions());
        if permissions.as_ref().is_some_and(|old| old.readonly()) {
            return Err(io::Error::other("it is read-only"));
        }
        let draft = format!(".demiurge-{}-{}.tmp", std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed));
        let mut file = folder.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let written = permissions
            .map_or(Ok(()), |old| file.set_permissions(old))
            .and_then(|()| file.write_all(self.after.as_bytes()))
            .and_then(|()| file.sync_data())
            .and_then(|()| folder.rename(&draft, &folder, name));
        if written.is_err() {
            let _ = folder.remove_file(&draft);
        }
        written
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), ToolError> {
    if bytes as u64 > MAX_EDITED_BYTES {
        let limit = MAX_EDITED_BYTES >> 20;
        return Err(ToolError::Invalid(format!("The new text is larger than the {limit} MiB that this tool handles.")));
    }
    Ok(())
}
