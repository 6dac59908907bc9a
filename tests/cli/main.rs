//! The command line itself: its conventions, `run`, the chat, and the commands for trying slots.

mod build;
mod chat;
mod conventions;
mod habits;
mod manual;
mod plugins;
mod reference;
mod run;
mod slot_doubles;
mod slot_run;
mod slot_test;
mod terminal;
mod tutorial;
