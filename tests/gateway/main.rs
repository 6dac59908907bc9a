//! The gateway, its six channels and the scheduler, against loopback servers.
//!
//! The tests in `real_servers` and `real_telemetry` are ignored unless their scripts in `.ci` run them.

mod approvals;
mod conversations;
mod email;
mod load;
mod mail_server;
mod matrix;
mod mattermost;
mod operation;
mod people;
mod real_servers;
mod real_telemetry;
mod records;
mod reminders;
mod rig;
mod rules;
mod schedules;
mod slack;
mod telegram;
mod telemetry;
mod undelivered;
mod webhook;
