//! Showing what the terminal's reminders have sent. A gateway runs them, in another process, so the store is watched.

use std::time::Duration;

use demiurge_agent::{Runtime, Sender};
use demiurge_gateway::Unseen;
use demiurge_store::schedule_log::gateway_lock;
use jiff::{SignedDuration, Timestamp};

use super::Chat;
use super::events::Event;
use crate::error::CommandResult;
use crate::ui::Text;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a reply waits for a chat in its own session, before any other shows it.
const OWN_CHAT_FIRST: SignedDuration = SignedDuration::from_secs(3);

/// Waits for replies that a chat in this session should show. While no reminder is set, the store is asked only once.
pub(super) async fn arrival(runtime: &Runtime, core: &str, session: &str) -> Vec<Unseen> {
    loop {
        // In this order, since the commit that takes a reminder away may bring its reply.
        let is_waiting = has_reminders(runtime, core);
        let unseen = Unseen::all(runtime.store(), core).unwrap_or_default();
        if !is_waiting && unseen.is_empty() {
            return std::future::pending().await;
        }
        let is_ours = |one: &Unseen| one.session == session || one.sent + OWN_CHAT_FIRST < Timestamp::now();
        let ours: Vec<_> = unseen.into_iter().filter(is_ours).collect();
        if !ours.is_empty() {
            return ours;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn has_reminders(runtime: &Runtime, core: &str) -> bool {
    let own = runtime.store().read(|view| view.reminders(core, Some(&Sender::local().key())));
    own.is_ok_and(|own| own.iter().any(|reminder| reminder.enabled))
}

impl Chat<'_> {
    pub(super) fn warn_of_stranded_reminders(&self, core: &str) -> CommandResult {
        if has_reminders(&self.runtime, core)
            && !self.runtime.store().read(|view| view.is_locked(&gateway_lock(core)))?
        {
            self.app
                .ui
                .warn(format!("no gateway is running, so your reminders wait for `demiurge gateway --core {core}`"));
        }
        Ok(())
    }

    pub(super) async fn show_reminders(&mut self, unseen: Vec<Unseen>) -> CommandResult {
        let (core, mut last_heading) = (self.runtime.core(self.app.core_flag())?, String::new());
        for one in unseen {
            if !one.claim(self.runtime.store(), &core.id).await? {
                continue;
            }
            let sent = one.sent.to_zoned_datetime(self.runtime.timezone().zone.clone());
            let mut heading = format!("Reminder {}, {}.", one.reminder, sent.strftime("%a %H:%M"));
            if one.session != self.session {
                heading += &format!(" To answer it: /resume {}", one.session);
            }
            if heading != last_heading {
                self.view.remark(Text::new().dim(&heading));
                last_heading = heading;
            }
            self.view.show(Event::Delivery(one.delivery));
        }
        self.view.settle();
        Ok(())
    }
}
