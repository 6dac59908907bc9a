//! Which model is asked: the session's, or one of `model.fallbacks` while that one is down.
//!
//! Outages are kept in the store, so that other turns, and other processes, do not wait for the same model again.

use std::collections::HashMap;
use std::sync::Arc;

use demiurge_providers::{Error as ProviderError, Model, Refusal};
use demiurge_store::{ModelPick, Outage};
use demiurge_surface::Core;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::runtime::Runtime;

/// A model that fails is passed over for as long as it has been down already, within these bounds.
const SHORTEST_REST: SignedDuration = SignedDuration::from_mins(1);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(15);

/// Past this many sessions, all are told of their fallback once more.
const MOST_ANNOUNCED: usize = 1024;

/// By session, the fallback that its user has been told of, so that they are not told in every turn.
#[derive(Default)]
pub(crate) struct Announced(Mutex<HashMap<String, StandIn>>);

struct StandIn {
    model: Arc<Model>,
    chosen: Arc<Model>,
}

impl Announced {
    /// What to tell the user before the lineup's model is asked, if they expect another.
    pub fn news(&self, session: &str, lineup: &Lineup) -> Option<String> {
        if lineup.core.model.fallbacks().is_empty() {
            return None;
        }
        let (model, chosen, mut sessions) = (&lineup.model, &lineup.chosen, self.0.lock());
        let known = sessions.remove(session).filter(|known| known.chosen.is_same_as(chosen));
        if !lineup.is_fallback() {
            return known.map(|_| format!("{chosen} is tried again."));
        }
        if sessions.len() >= MOST_ANNOUNCED {
            sessions.clear();
        }
        sessions.insert(session.into(), StandIn { model: model.clone(), chosen: chosen.clone() });
        let is_news = known.is_none_or(|known| !known.model.is_same_as(model));
        is_news.then(|| format!("{chosen} is unavailable, so the fallback {model} takes over."))
    }
}

impl Runtime {
    /// What `/model` chose in the session, unless this is a later process whose command line names a model.
    pub(crate) fn model_pick(&self, session: &str) -> Result<Option<ModelPick>, Error> {
        let pick = self.store().read(|view| view.model_pick(session))?;
        Ok(pick.filter(|pick| pick.process == self.store().process() || !self.0.providers.is_overridden()))
    }

    /// The model that the session's turns ask first.
    pub fn session_model(&self, core: &Core, session: &str) -> Result<Model, Error> {
        Ok(match self.model_pick(session)? {
            Some(pick) => self.0.providers.picked(&core.model, &pick.provider, &pick.model).map_err(|error| {
                Error::Refused(format!(
                    "`/model` chose a model for this session that cannot be used now: {error}. Write `/model default`, \
                     or start with `--model`"
                ))
            })?,
            None => self.0.providers.model(&core.model)?,
        })
    }

    pub(crate) fn is_down(&self, model: &Model) -> Result<bool, Error> {
        let outage = self.store().read(|view| view.outage(&model.provider_id, &model.name))?;
        Ok(outage.is_some_and(|outage| outage.until > Timestamp::now()))
    }

    async fn record_outage(&self, model: &Model) -> Result<(), Error> {
        let (provider, name, now) = (model.provider_id.clone(), model.name.clone(), Timestamp::now());
        let recording = self.store().write(move |tx| {
            let ongoing = tx.outage(&provider, &name)?.filter(|last| now.duration_since(last.until) < LONGEST_REST);
            let since = ongoing.map_or(now, |last| last.since);
            let until = now + now.duration_since(since).clamp(SHORTEST_REST, LONGEST_REST);
            tx.set_outage(&provider, &name, Some(&Outage { since, until }))
        });
        Ok(recording.await?)
    }
}

/// The model to ask now, and the way to the next. It never goes back to one that has failed.
pub(crate) struct Lineup {
    pub model: Arc<Model>,
    /// The `model_options` for that model.
    pub options: Map<String, Value>,
    /// The model that was wanted.
    chosen: Arc<Model>,
    failed: Vec<Arc<Model>>,
    runtime: Runtime,
    core: Arc<Core>,
    front: Arc<dyn FrontEnd>,
}

impl Lineup {
    /// Starts at `chosen`, whether or not it is down.
    pub fn at(runtime: &Runtime, core: &Arc<Core>, front: &Arc<dyn FrontEnd>, chosen: Arc<Model>) -> Self {
        let (runtime, core, front) = (runtime.clone(), core.clone(), front.clone());
        let options = core.model.model_options.clone();
        Self { model: chosen.clone(), options, chosen, failed: Vec::new(), runtime, core, front }
    }

    /// Starts at the first model that is not known to be down.
    pub fn available(mut self) -> Result<Self, Error> {
        if !self.core.model.fallbacks().is_empty() {
            self.choose()?;
        }
        Ok(self)
    }

    fn is_fallback(&self) -> bool {
        !self.model.is_same_as(&self.chosen)
    }

    /// Moves on to another model if that may mend `error`, and says whether it did.
    pub async fn fall_back(&mut self, error: &Error) -> Result<bool, Error> {
        let Error::Provider(cause @ ProviderError::Call { .. }) = error else { return Ok(false) };
        // A wrong key or name of the chosen model is the operator's to mend, but one of a fallback must not keep
        // the others from being asked.
        let is_about_request = cause.is_context_too_long() || cause.refusal().is_some_and(Refusal::is_about_content);
        if self.core.model.fallbacks().is_empty() || !(cause.is_outage() || self.is_fallback() && !is_about_request) {
            return Ok(false);
        }
        self.runtime.record_outage(&self.model).await?;
        self.failed.push(self.model.clone());
        let has_moved = self.choose()?;
        if has_moved {
            self.front.warn(&error.to_string());
        }
        Ok(has_moved)
    }

    /// Takes the first model that has not failed here and is not down. If all are down, one may have come back.
    fn choose(&mut self) -> Result<bool, Error> {
        let settings = &self.core.model;
        let fallbacks = settings.fallbacks().iter().filter_map(|fallback| {
            let model = self.runtime.0.providers.fallback(fallback, &self.chosen).inspect_err(|error| {
                self.runtime.warn_once(&*self.front, format!("the fallback {fallback} cannot be used: {error}"));
            });
            Some((Arc::new(model.ok()?), fallback.model_options.clone()))
        });
        let mut found = None;
        for (model, options) in std::iter::once((self.chosen.clone(), Map::new())).chain(fallbacks) {
            if self.failed.iter().any(|failed| failed.is_same_as(&model)) {
                continue;
            }
            if !self.runtime.is_down(&model)? {
                found = Some((model, options));
                break;
            }
            found.get_or_insert((model, options));
        }
        let Some((model, options)) = found else { return Ok(false) };
        (self.model, self.options) = (model, settings.model_options.clone().into_iter().chain(options).collect());
        Ok(true)
    }
}
