//! Creating and checking a home, starting new slots, tools and packages, and setting up an editor.

mod init;
mod scaffold;
mod sdk;
