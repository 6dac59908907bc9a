//! Crashes, failing disks, and homes that earlier versions wrote.

mod disk;
mod kills;
mod rig;
