//! Capability names, what each covers, and the wording of a denial. Nothing here does I/O.
#![forbid(unsafe_code)]

mod capability;
mod denial;
mod describe;
mod folder;
mod host;
mod name;
mod phase;
mod sensitive;
mod set;

pub use capability::{Capability, CapabilityError, Pattern, Target};
pub use denial::{Denial, Remedy};
pub use folder::{DATA_FOLDERS, Folder, Root};
pub use host::HostPattern;
pub use name::{Name, nearest};
pub use phase::{HistoryPolicy, Lane, Phase};
pub use sensitive::{is_sensitive_name, is_sensitive_path};
pub use set::Grants;
