//! Crashes, failing disks, and homes that earlier versions wrote.

mod disk;
mod formats;
mod kills;
mod rig;
