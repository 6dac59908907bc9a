//! A change to one file: worked out first, shown as a diff, and then written whole or not at all.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cap_std::fs::OpenOptions;
use demiurge_grants::Name;
use similar::TextDiff;

use super::place::MAX_EDITED_BYTES;
use super::{Place, blocking};
use crate::{Needs, Preview, Rewrite, ToolContext, ToolError};

/// After this long the diff is coarser, but still true.
pub(super) const DIFF_TIME: Duration = Duration::from_secs(1);

/// All that it takes to undo a change of a file.
#[derive(Debug, PartialEq, Eq)]
pub struct FileEdit {
    /// Absolute, with links resolved.
    pub path: PathBuf,
    /// `None` for a new file. What is overwritten need not have been text.
    pub before: Option<Vec<u8>>,
    pub after: String,
    /// Whether files of its name often hold credentials.
    pub is_sensitive: bool,
    /// How many of the folders above a new file are new too.
    pub(super) new_folders: usize,
}

/// A change that has been worked out, and has yet to be written.
pub(crate) struct Edit {
    pub place: Place,
    pub diff: String,
    change: Arc<FileEdit>,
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
        let diff = diff(&place.name, before.as_deref(), after.as_bytes());
        let new_folders = place.path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
        let change = FileEdit { path: place.path.clone(), before, after, is_sensitive: place.sensitive, new_folders };
        Ok(Self { place, diff, change: Arc::new(change) })
    }

    pub(crate) fn after(&self) -> &str {
        &self.change.after
    }

    pub(crate) fn needs(&self) -> Needs {
        let action = if self.change.before.is_some() { "Change" } else { "Create" };
        let needs = self.place.needs(action, Name::FsWrite).showing(Preview::Diff(self.diff.clone()));
        let before = self.change.before.as_deref().map(|before| String::from_utf8_lossy(before).into_owned());
        let rewrite = Rewrite { path: self.place.path.clone(), before, after: self.after().to_owned() };
        Needs { rewrite: Some(rewrite.into()), ..needs }
    }

    /// Writes the file, unless it has changed since the diff was made.
    pub(crate) fn apply(&self, create_folders: bool) -> Result<(), ToolError> {
        if self.place.contents()? != self.change.before {
            let name = &self.place.name;
            return Err(ToolError::Failed(format!(
                "{name} changed in the meantime and was left alone. Read it again."
            )));
        }
        write(&self.place, self.after().as_bytes(), create_folders).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ToolError::Failed(format!("The folder of {} does not exist.", self.place.name)),
            _ => self.place.fault(error),
        })
    }

    /// As [`Self::apply`], for a file of the workspace, whose edits the turn shows and can take back.
    pub(crate) async fn apply_in(self, cx: &ToolContext<'_>, create_folders: bool) -> Result<Self, ToolError> {
        cx.host.will_edit(&self.change).await?;
        let edit = blocking(move || self.apply(create_folders).map(|()| self)).await?;
        cx.host.edited(edit.change.clone()).await;
        Ok(edit)
    }
}

/// A unified diff of the file `name`.
pub(super) fn diff(name: &str, before: Option<&[u8]>, after: &[u8]) -> String {
    let [old, new] = [before.unwrap_or_default(), after].map(String::from_utf8_lossy);
    let old_name = if before.is_some() { format!("a/{name}") } else { "/dev/null".to_owned() };
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old.as_ref(), new.as_ref());
    lines.unified_diff().header(&old_name, &format!("b/{name}")).to_string()
}

/// Replaces the file in one step, and keeps its permissions.
pub(super) fn write(place: &Place, content: &[u8], create_folders: bool) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let (folder, name) = place.parent(create_folders)?;
    let permissions = folder.symlink_metadata(name).ok().map(|old| old.permissions());
    if permissions.as_ref().is_some_and(|old| old.readonly()) {
        return Err(io::Error::other("it is read-only"));
    }
    let draft = format!(".demiurge-{}-{}.tmp", std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed));
    let mut file = folder.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
    let written = permissions
        .map_or(Ok(()), |old| file.set_permissions(old))
        .and_then(|()| file.write_all(content))
        .and_then(|()| file.sync_data())
        .and_then(|()| folder.rename(&draft, &folder, name));
    if written.is_err() {
        let _ = folder.remove_file(&draft);
    }
    written
}

pub(super) fn check_size(bytes: usize) -> Result<(), ToolError> {
    if bytes as u64 > MAX_EDITED_BYTES {
        let limit = MAX_EDITED_BYTES >> 20;
        return Err(ToolError::Invalid(format!("The new text is larger than the {limit} MiB that this tool handles.")));
    }
    Ok(())
}
