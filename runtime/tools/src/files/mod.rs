//! How the built-in tools reach files: where a path really leads, and what may be done there.

mod edit;
mod host_folders;
pub mod journal;
mod near_miss;
mod place;
mod replace;

pub(crate) use edit::Edit;
pub use edit::FileEdit;
pub(crate) use host_folders::HostFolders;
pub(crate) use place::{Area, Place, Reach, open_folder};
pub(crate) use replace::replace;

use crate::ToolError;

/// Runs file work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await.map_err(ToolError::failed)?
}
