//! How the built-in tools reach files: where a path really leads, and what may be done there.

mod edit;
mod host_folders;
mod place;

pub(crate) use edit::{Edit, replace};
pub(crate) use host_folders::HostFolders;
pub(crate) use place::{Area, Place, Reach};

use crate::ToolError;

/// Runs file work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await.map_err(ToolError::failed)?
}
