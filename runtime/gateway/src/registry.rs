//! The channels that can be sent to right now, by name. A reload replaces them under whoever is using them.

use std::collections::HashMap;
use std::sync::Arc;

use demiurge_agent::Runtime;
use demiurge_surface::channels::ChannelSettings;
use parking_lot::RwLock;

use crate::channel::{Channel, Manner};
use crate::channels;

pub struct Ready {
    pub channel: Arc<dyn Channel>,
    pub operators: Vec<String>,
}

#[derive(Default)]
pub struct Registry(RwLock<HashMap<String, Arc<Ready>>>);

impl Registry {
    /// Makes the channel and puts it in place of any of that name.
    pub fn open(&self, name: &str, settings: &ChannelSettings, runtime: &Runtime) -> Result<Arc<dyn Channel>, String> {
        let channel = channels::build(settings, runtime).map_err(|cause| format!("channels.{name}: {cause}"))?;
        let ready = Ready { channel: channel.clone(), operators: settings.rules().operators() };
        self.0.write().insert(name.to_owned(), Arc::new(ready));
        Ok(channel)
    }

    pub fn close(&self, name: &str) {
        self.0.write().remove(name);
    }

    pub fn get(&self, name: &str) -> Option<Arc<Ready>> {
        self.0.read().get(name).cloned()
    }

    pub fn manner(&self, name: &str) -> Manner {
        self.get(name).map_or(Manner::CHAT, |ready| ready.channel.manner())
    }

    pub fn is_operator(&self, name: &str, sender: &str) -> bool {
        self.get(name).is_some_and(|ready| ready.operators.iter().any(|operator| operator == sender))
    }
}
