//! The gateway, its six channels and the scheduler, against loopback servers.
//!
//! The tests in `real_servers` are ignored unless `.ci/real-servers` runs them.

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
mod records;
mod rig;
mod rules;
mod schedules;
mod slack;
mod telegram;
mod undelivered;
mod webhook;
