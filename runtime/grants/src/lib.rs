//! Capabilities and phases, what each allows, and the small types of a turn that every crate shares. Nothing here does I/O.
#![forbid(unsafe_code)]

mod address;
mod ban;
mod capability;
mod denial;
mod describe;
pub mod flow;
mod folder;
mod host;
mod sensitive;
mod set;
mod tables;
mod turn;
pub mod vouch;

pub use address::{AddressClass, classify};
pub use ban::Ban;
pub use capability::{Capability, CapabilityError, Pattern, Target};
pub use denial::{Denial, Remedy};
pub use folder::{DATA_FOLDERS, Folder, Root};
pub use host::{HostPattern, web_url};
pub use sensitive::{is_sensitive_name, is_sensitive_path};
pub use set::Grants;
pub use tables::{Client, Name, Phase, Role, Row, nearest};
pub use turn::{HistoryPolicy, Lane, Selection, Sender, StateScope, TaskStatus};
