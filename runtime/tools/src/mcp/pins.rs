//! What each tool of a server looked like when it was approved, so that a server cannot change one unnoticed.

use std::sync::Arc;

use demiurge_store::{Result, Store, Table, View};
use demiurge_surface::consent::hash_bytes;
use serde_json::{Value, json};

use super::listing::Listed;

/// By `(core, declaration, tool)`: the [`digest`] that was approved.
const PINS: Table<String> = Table::new("mcp_pins");

/// Of all that a model is told about the tool that a server lists as `entry`. The order of keys does not count.
pub(super) fn digest(entry: &Value) -> String {
    let description = entry["description"].as_str().or(entry["title"].as_str());
    let mut told = json!([description, entry["inputSchema"]]);
    told.sort_all_objects();
    hash_bytes(told.to_string().as_bytes())
}

/// The pins of one server's tools.
pub(super) struct Pins {
    pub store: Store,
    pub core: String,
    pub declaration: String,
}

impl Pins {
    /// Whoever lets a server connect accepts the tools that it first lists. This pins those, and gives the names of
    /// the others that have changed.
    pub async fn review<'a>(&self, tools: &'a [Arc<Listed>]) -> Result<Vec<&'a str>> {
        let (mut new, mut changed) = (Vec::new(), Vec::new());
        self.store.read(|view| {
            for tool in tools.iter().filter(|tool| tool.feature.is_none()) {
                match self.get(view, tool)? {
                    None => new.push(&**tool),
                    Some(pinned) if pinned != tool.digest => changed.push(tool.own_name.as_str()),
                    Some(_) => {}
                }
            }
            Ok(())
        })?;
        if !new.is_empty() {
            self.pin(&new).await?;
        }
        Ok(changed)
    }

    pub fn has_changed(&self, tool: &Listed) -> Result<bool> {
        let pinned = self.store.read(|view| self.get(view, tool))?;
        Ok(tool.feature.is_none() && pinned.is_some_and(|pinned| pinned != tool.digest))
    }

    pub async fn pin(&self, tools: &[&Listed]) -> Result<()> {
        let (core, declaration) = (self.core.clone(), self.declaration.clone());
        let pins: Vec<_> = tools.iter().map(|tool| (tool.own_name.clone(), tool.digest.clone())).collect();
        self.store
            .write(move |tx| {
                pins.iter().try_for_each(|(tool, digest)| tx.put(PINS, (&core, &declaration, tool), digest))
            })
            .await
    }

    fn get(&self, view: &View<'_>, tool: &Listed) -> Result<Option<String>> {
        view.get(PINS, (&self.core, &self.declaration, &tool.own_name))
    }
}
