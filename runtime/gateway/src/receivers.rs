//! Keeping each enabled channel receiving, and in step with its settings and its secrets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_egress::Secrets;
use demiurge_surface::channels::{ChannelSettings, Channels};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;
use crate::channel::{Channel, ChannelError};
use crate::channels::{self, Purpose};
use crate::conversation::Conversations;
use crate::health::ChannelState;
use crate::hub::Hub;
use crate::inbox::Inbox;

/// A connection that lasted this long has recovered, so its next failure is a first one.
const RECOVERED_AFTER: Duration = Duration::from_secs(120);

pub struct Receivers {
    hub: Arc<Hub>,
    conversations: Arc<Conversations>,
    channels: HashMap<String, Running>,
    released: CancellationToken,
}

struct Running {
    settings: ChannelSettings,
    /// Those that it was made with.
    secrets: Secrets,
    /// The task that receives, or the logged reason why the channel could not be made. A channel that only
    /// schedules deliver to has no task.
    task: Result<Option<AbortOnDropHandle<()>>, String>,
}

impl Receivers {
    pub fn new(conversations: &Arc<Conversations>) -> Self {
        Self {
            hub: conversations.outbox.hub.clone(),
            conversations: conversations.clone(),
            channels: HashMap::new(),
            released: CancellationToken::new(),
        }
    }

    /// Lets the channels start receiving, which they wait for so that nothing overtakes the stored messages.
    pub fn release(&self) {
        self.released.cancel();
    }

    /// Makes the channels that are enabled or `delivered_to`, but leaves alone those that work and have not changed.
    /// Gives the reasons why channels could not be made, except those that it has given before.
    pub async fn reconcile(&mut self, wanted: &Channels, delivered_to: impl Fn(&str) -> bool) -> Vec<String> {
        let is_wanted = |name: &str, settings: &ChannelSettings| settings.rules().enabled() || delivered_to(name);
        let is_stale = |name: &String, running: &mut Running| {
            wanted.get(name) != Some(&running.settings)
                || !is_wanted(name, &running.settings)
                || running.secrets.have_changed()
        };
        for (name, running) in self.channels.extract_if(is_stale).collect::<Vec<_>>() {
            running.stop().await;
            self.conversations.outbox.channels.remove(&name);
            self.hub.health.update(|report| report.channels.remove(&name));
        }
        let mut causes = Vec::new();
        for (name, settings) in wanted.iter().filter(|(name, settings)| is_wanted(name, settings)) {
            let known = match self.channels.get(name).map(|running| &running.task) {
                Some(Ok(_)) => continue,
                Some(Err(cause)) => Some(cause.clone()),
                None => None,
            };
            let secrets = self.hub.runtime.secrets().watching();
            let task = self.open(name, settings, &secrets).map_err(|error| error.to_string());
            if let Err(cause) = &task {
                self.hub.health.set(name, ChannelState::Failing);
                causes.extend((known.as_ref() != Some(cause)).then(|| cause.clone()));
            }
            self.channels.insert(name.to_owned(), Running { settings: settings.clone(), secrets, task });
        }
        causes
    }

    fn open(
        &self,
        name: &str,
        settings: &ChannelSettings,
        secrets: &Secrets,
    ) -> Result<Option<AbortOnDropHandle<()>>, channels::OpenError> {
        let receives = settings.rules().enabled();
        let purpose = if receives { Purpose::ReceiveAndSend } else { Purpose::SendOnly };
        let ready = channels::open(name, settings, &self.hub.runtime, secrets, purpose)?;
        let (channel, inbox) = (ready.channel.clone(), Inbox::new(&self.hub, self.conversations.clone(), name));
        self.conversations.outbox.channels.insert(name, ready);
        self.hub.health.set(name, if receives { ChannelState::Starting } else { ChannelState::Up });
        Ok(receives.then(|| {
            AbortOnDropHandle::new(tokio::spawn(receive(inbox, name.to_owned(), channel, self.released.clone())))
        }))
    }

    pub fn any_is_open(&self) -> bool {
        self.channels.values().any(|running| running.task.is_ok())
    }

    /// Whether every channel is open, with its secrets as they now are.
    pub fn all_are_current(&self) -> bool {
        self.channels.values().all(|running| running.task.is_ok() && !running.secrets.have_changed())
    }

    /// Stops receiving. The channels can still send.
    pub async fn stop(self) {
        for running in self.channels.into_values() {
            running.stop().await;
        }
    }
}

impl Running {
    /// Returns once its port is free.
    async fn stop(self) {
        if let Ok(Some(task)) = self.task {
            task.abort();
            _ = task.await;
        }
    }
}

async fn receive(inbox: Inbox, name: String, channel: Arc<dyn Channel>, released: CancellationToken) {
    released.cancelled().await;
    let mut backoff = Backoff::default();
    loop {
        let started = Instant::now();
        let receiving = std::panic::AssertUnwindSafe(channel.clone().receive(inbox.clone()));
        let error = match futures::FutureExt::catch_unwind(receiving).await {
            Ok(Err(error)) => error,
            _ => ChannelError::Failed("it stopped receiving".into()),
        };
        if started.elapsed() > RECOVERED_AFTER {
            backoff = Backoff::default();
        }
        let pause = backoff.after(&error);
        inbox.hub().health.set(&name, ChannelState::Failing);
        tracing::warn!("{name}: {error}; trying again in {:.1} s", pause.as_secs_f32());
        tokio::time::sleep(pause).await;
    }
}
