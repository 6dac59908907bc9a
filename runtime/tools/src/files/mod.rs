//! How the built-in tools reach files: where a path really leads, and what may be done there.

mod edit;
mod host_folders;
mod place;
mod replace;

pub(crate) use edit::Edit;
pub(crate) use host_folders::HostFolders;
pub(crate) use place::{Area, Place, Reach};
pub(crate) use replace::replace;

use crate::ToolError;

/// Runs file work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await.map_err(ToolError::failed)?
}
