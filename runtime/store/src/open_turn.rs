//! A turn in progress. It gathers what happens in memory, so that a turn without tools costs one commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_grants::flow::Marks;
use jiff::Timestamp;
use jiff::civil::Date;
use parking_lot::Mutex;

use crate::messages::{MESSAGES, close_tool_calls};
use crate::trace::{EVENTS, clip};
use crate::turns::{BY_SESSION, TURNS};
use crate::writer::When;
use crate::{
    Activity, Artifact, AuditEntry, Error, Event, Lock, Message, Order, Result, Session, Store, Tail, Tokens, Turn,
    TurnObserver, TurnStatus, Tx, Usage, Voucher,
};

// These two bound what a slot that loops can make the store keep. What it is allowed to do is always audited.
const MOST_EVENTS: u64 = 5000;
const MOST_DENIALS: u32 = 500;

/// The one way to record a turn. It holds the session's lock until [`OpenTurn::finish`] has committed.
///
/// Parallel slots may go on adding to the trace and the audit after that. A turn that is dropped unfinished is
/// recorded as interrupted.
pub struct OpenTurn {
    store: Store,
    began: Instant,
    observers: Vec<Box<dyn TurnObserver>>,
    shared: Arc<Shared>,
}

struct Shared {
    /// Both as they were when the turn began.
    session: Session,
    turn: Turn,
    draft: Mutex<Draft>,
}

#[derive(Default)]
struct Draft {
    /// Gone once the turn has been finished.
    lock: Option<Lock>,
    messages: Vec<Message>,
    /// How many of the first `messages` are those of [`OpenTurn::push_earlier_turn`].
    earlier_messages: usize,
    saved_messages: usize,
    bootstrap: Option<String>,
    marks: Marks,
    unsaved: Trail,
    steps: u32,
    tokens: Tokens,
    events: u64,
    denials: HashMap<String, u32>,
    /// Whether a deferred save is queued that no other save has overtaken.
    deferred: bool,
    /// A failed save has lost part of the turn, so every later one has to fail too.
    failure: Option<Error>,
}

/// What may be written at any moment, since no reply depends on it.
#[derive(Default)]
struct Trail {
    events: Vec<Event>,
    audit: Vec<AuditEntry>,
    usage: Vec<Usage>,
    artifacts: Vec<Artifact>,
    /// Written with the trail, so that a mark is never on disk later than the text that set it.
    marks: Option<Marks>,
    /// Each with the session in which it vouches.
    vouchers: Vec<(String, Voucher)>,
}

/// What is written only when the caller asks.
#[derive(Default)]
struct History {
    /// How many messages the session must have for these to follow on.
    after: Option<u64>,
    bootstrap: Option<String>,
    messages: Vec<Message>,
    ending: Option<Ending>,
}

/// How a turn ended, with its error.
type Ending = (TurnStatus, Option<String>);

impl OpenTurn {
    pub(crate) fn new(store: Store, lock: Lock, session: Session, turn: Turn, marks: Marks) -> Self {
        // A session with messages and no record of its marks would count as unknown.
        let unsaved = Trail { marks: (session.messages == 0).then(Marks::default), ..Trail::default() };
        let draft = Mutex::new(Draft { lock: Some(lock), marks, unsaved, ..Draft::default() });
        let observers = store.observers_of(&turn);
        let open = Self { store, began: Instant::now(), observers, shared: Arc::new(Shared { session, turn, draft }) };
        open.save_soon(&mut open.shared.draft.lock());
        open
    }

    pub fn id(&self) -> &str {
        &self.shared.turn.id
    }

    /// The turn, and its session, as they were when it began.
    pub fn turn(&self) -> &Turn {
        &self.shared.turn
    }

    pub fn session(&self) -> &Session {
        &self.shared.session
    }

    /// Adds a message to the history, and returns it with its `turn` and `seq` set.
    pub fn push(&self, mut message: Message) -> Message {
        let mut draft = self.shared.draft.lock();
        message.turn = self.id().into();
        message.seq = self.session().messages + draft.messages.len() as u64 + 1;
        draft.messages.push(message.clone());
        message
    }

    /// Adds a turn that took place elsewhere, before any message of this one. It is saved with this one.
    pub fn push_earlier_turn(&self, messages: Vec<Message>) {
        let mut draft = self.shared.draft.lock();
        let turn = format!("{}-{}", self.id(), draft.messages.len());
        for message in messages {
            let seq = self.session().messages + draft.messages.len() as u64 + 1;
            draft.messages.push(Message { turn: turn.clone(), seq, ..message });
        }
        draft.earlier_messages = draft.messages.len();
    }

    /// Whether the history came with this turn, by [`Self::push_earlier_turn`], and so is not stored yet.
    pub fn brought_history(&self) -> bool {
        self.shared.draft.lock().earlier_messages > 0
    }

    /// The messages of this turn so far, saved or not.
    pub fn messages(&self) -> Vec<Message> {
        let draft = self.shared.draft.lock();
        draft.messages[draft.earlier_messages..].to_vec()
    }

    /// [`crate::View::tail`] of the earlier turns, from the message after `after`: the summary's `through`, or 0.
    pub fn earlier(&self, after: u64, budget: usize, cost: impl FnMut(&Message) -> usize) -> Result<Tail> {
        let Session { id, messages, .. } = self.session();
        let pushed = {
            let draft = self.shared.draft.lock();
            draft.messages[..draft.earlier_messages].to_vec()
        };
        self.store.read(|view| view.tail_before(pushed, id, after + 1..messages + 1, budget, cost))
    }

    /// The last `limit` messages that `wanted` picks, this turn's among them, oldest first.
    pub fn recent(&self, limit: usize, mut wanted: impl FnMut(&Message) -> bool) -> Result<Vec<Message>> {
        let mut found: Vec<Message> = self
            .shared
            .draft
            .lock()
            .messages
            .iter()
            .rev()
            .filter(|message| wanted(message))
            .take(limit)
            .cloned()
            .collect();
        let Session { id, messages, .. } = self.session();
        if found.len() < limit && *messages > 0 {
            self.store.read(|view| {
                view.scan_between(MESSAGES, ((id, 0), (id, messages + 1)), Order::Descending, |message| {
                    found.extend(wanted(&message).then_some(message));
                    Ok(found.len() < limit)
                })
            })?;
        }
        found.reverse();
        Ok(found)
    }

    pub fn set_bootstrap(&self, text: String) {
        self.shared.draft.lock().bootstrap = Some(text);
    }

    /// The session's marks as they stand.
    pub fn marks(&self) -> Marks {
        self.shared.draft.lock().marks.clone()
    }

    /// Marks the session. The trace gets a line for each new source.
    pub fn mark(&self, marks: &Marks) {
        let mut draft = self.shared.draft.lock();
        let new = draft.marks.add(marks);
        if !new.is_clean() {
            draft.unsaved.marks.get_or_insert_default().add(&new);
            self.save_if_finished(&mut draft);
            drop(draft);
            self.event(Instant::now(), Activity::Note { text: format!("the session is marked {new}") });
        }
    }

    /// `session` is this turn's, or for a child agent the one that a person is in.
    pub fn vouch(&self, session: &str, voucher: Voucher) {
        let mut draft = self.shared.draft.lock();
        draft.unsaved.vouchers.push((session.into(), voucher));
        self.save_if_finished(&mut draft);
    }

    /// Adds to the trace something that began at `since` and has just ended.
    pub fn event(&self, since: Instant, mut what: Activity) {
        what.clip();
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let mut event = Event { at: micros(since - self.began), micros: micros(since.elapsed()), what };
        self.observers.iter().for_each(|observer| observer.event(&event));
        let mut draft = self.shared.draft.lock();
        match draft.events + 1 {
            ..MOST_EVENTS => {}
            MOST_EVENTS => {
                event.what = Activity::Note { text: format!("the trace stops at its limit of {MOST_EVENTS} events") }
            }
            _ => return,
        }
        draft.events += 1;
        draft.unsaved.events.push(event);
        self.save_if_finished(&mut draft);
    }

    /// Counts one step's call to the model, on `day` in the runtime's time zone.
    pub fn spend(&self, day: Date, model: &str, tokens: Tokens) {
        let mut draft = self.shared.draft.lock();
        draft.steps += 1;
        draft.tokens += tokens;
        draft.unsaved.usage.push(self.usage(day, Usage::OWN, model, tokens));
        self.save_if_finished(&mut draft);
    }

    /// Charges one request of a slot or tool to that component, within 50 ms or at the next save.
    pub fn charge(&self, day: Date, component: &str, model: &str, tokens: Tokens) {
        let mut draft = self.shared.draft.lock();
        draft.unsaved.usage.push(self.usage(day, component, model, tokens));
        self.save_soon(&mut draft);
    }

    /// Adds to the turn's own total, and charges nothing.
    pub fn count(&self, tokens: Tokens) {
        self.shared.draft.lock().tokens += tokens;
    }

    fn usage(&self, day: Date, component: &str, model: &str, tokens: Tokens) -> Usage {
        let Turn { core, session, sender, .. } = self.turn();
        let (core, session, sender) = (core.clone(), session.clone(), sender.clone());
        Usage { day, core, session, model: model.into(), component: component.into(), sender, calls: 1, tokens }
    }

    /// What the turn has spent so far.
    pub fn tokens(&self) -> Tokens {
        self.shared.draft.lock().tokens
    }

    pub fn artifact(&self, artifact: Artifact) {
        let mut draft = self.shared.draft.lock();
        draft.unsaved.artifacts.push(Artifact { turn: Some(self.id().into()), ..artifact });
        self.save_if_finished(&mut draft);
    }

    /// Adds to the audit, within 50 ms or at the next save. What was denied or refused also goes in the trace.
    pub fn audit(&self, mut entry: AuditEntry) {
        entry.place_in(self.turn());
        entry.clip();
        if entry.verdict.is_stop() {
            let count = {
                let mut draft = self.shared.draft.lock();
                *draft.denials.entry(entry.component.clone()).and_modify(|count| *count += 1).or_insert(1)
            };
            match count {
                ..MOST_DENIALS => {}
                MOST_DENIALS => entry.detail = Some(format!("a turn records {MOST_DENIALS} denials of one component")),
                _ => return,
            }
            let AuditEntry { component, action, target, .. } = entry.clone();
            self.event(Instant::now(), Activity::Denial { component, action, target });
        }
        let mut draft = self.shared.draft.lock();
        entry.marks = draft.marks.names();
        draft.unsaved.audit.push(entry);
        self.save_soon(&mut draft);
    }

    /// Makes everything so far durable. Call it before a tool acts, and before a reply is delivered early.
    pub async fn save(&self) -> Result<()> {
        self.save_with(|_| Ok(())).await
    }

    /// [`OpenTurn::save`], with `more` in the same atomic commit. If `more` fails, so does the rest of the turn.
    pub async fn save_with<T: Send + 'static>(
        &self,
        more: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.commit(None, more).await
    }

    /// Ends the turn and answers its open tool calls, with `more` in the same atomic commit, then frees the session.
    pub async fn finish<T: Send + 'static>(
        &self,
        status: TurnStatus,
        error: Option<String>,
        more: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.commit(Some((status, error)), more).await
    }

    fn commit<T, C>(&self, ending: Option<Ending>, more: C) -> impl Future<Output = Result<T>> + use<T, C>
    where
        T: Send + 'static,
        C: FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        let mut draft = self.shared.draft.lock();
        let open = draft.lock.is_some();
        let lock = draft.lock.take_if(|_| ending.is_some());
        let mut messages = draft.messages[draft.saved_messages..].to_vec();
        if lock.is_some() {
            messages.extend(close_tool_calls(&draft.messages));
            ending.iter().for_each(|ending| self.tell_of_end(&draft, ending));
        }
        let after = Some(self.session().messages + draft.saved_messages as u64);
        draft.saved_messages = draft.messages.len();
        draft.deferred = false;
        let history = open.then(|| History { after, bootstrap: draft.bootstrap.take(), messages, ending });
        let (writing, after) = (self.shared.clone(), self.shared.clone());
        self.store.write_then(
            move |tx| writing.write(tx, history).and_then(|()| more(tx)),
            move |outcome| {
                after.note(outcome);
                // Only now would the next turn read what this one wrote.
                drop(lock);
            },
        )
    }

    fn tell_of_end(&self, draft: &Draft, ending: &Ending) {
        for observer in &self.observers {
            let mut turn = self.shared.as_it_stands(draft);
            end(&mut turn, ending.clone());
            observer.ended(&turn, &draft.messages[draft.earlier_messages..]);
        }
    }

    fn save_if_finished(&self, draft: &mut Draft) {
        if draft.lock.is_none() {
            self.save_soon(draft);
        }
    }

    fn save_soon(&self, draft: &mut Draft) {
        if std::mem::replace(&mut draft.deferred, true) {
            return;
        }
        let (writing, after) = (self.shared.clone(), self.shared.clone());
        let change = move |tx: &mut Tx<'_>| {
            let mut draft = writing.draft.lock();
            let (wanted, open) = (std::mem::take(&mut draft.deferred), draft.lock.is_some());
            drop(draft);
            if wanted { writing.write(tx, open.then(History::default)) } else { Ok(()) }
        };
        self.store.writer().submit(When::Soon, change, move |outcome| after.note(&outcome));
    }
}

impl Drop for OpenTurn {
    fn drop(&mut self) {
        if self.shared.draft.lock().lock.is_some() {
            drop(self.commit(Some((TurnStatus::Interrupted, None)), |_| Ok(())));
        }
    }
}

impl Shared {
    fn as_it_stands(&self, draft: &Draft) -> Turn {
        Turn { steps: draft.steps, tokens: draft.tokens, marks: draft.marks.names(), ..self.turn.clone() }
    }

    /// Without `history`, the session is no longer this turn's to write.
    fn write(&self, tx: &mut Tx<'_>, history: Option<History>) -> Result<()> {
        let mut draft = self.draft.lock();
        draft.failure.clone().map_or(Ok(()), Err)?;
        let trail = std::mem::take(&mut draft.unsaved);
        let first_event = draft.events - trail.events.len() as u64;
        let turn = self.as_it_stands(&draft);
        drop(draft);

        if !trail.events.is_empty() {
            tx.put(EVENTS, (&turn.id, first_event), &trail.events)?;
        }
        trail.marks.iter().try_for_each(|marks| tx.add_marks(&turn.session, marks))?;
        trail.vouchers.iter().try_for_each(|(session, voucher)| tx.add_voucher(session, voucher))?;
        trail.audit.into_iter().try_for_each(|entry| tx.audit(entry))?;
        trail.usage.into_iter().try_for_each(|usage| tx.add_usage(usage))?;
        trail.artifacts.iter().try_for_each(|artifact| tx.put_artifact(&turn.session, artifact))?;
        history.map_or(Ok(()), |history| self.write_history(tx, turn, history))
    }

    fn write_history(&self, tx: &mut Tx<'_>, mut turn: Turn, history: History) -> Result<()> {
        let mut session = Session { messages: 0, ..self.session.clone() };
        if let Some(stored) = tx.session(&session.id)? {
            session.messages = stored.messages;
            if session.title.is_empty() {
                session.title = stored.title;
            }
        }
        // Going on could store a tool's result without its call, which no provider accepts.
        if history.after.is_some_and(|after| after != session.messages) {
            return Err(Error::Invalid(
                "a restore replaced the session during this turn; send the message again".into(),
            ));
        }
        if let Some(text) = history.bootstrap {
            tx.set_bootstrap(&session.id, text)?;
        }
        history.messages.into_iter().try_for_each(|message| tx.append(&mut session, message))?;
        if let Some(ending) = history.ending {
            end(&mut turn, ending);
            session.open_turn = None;
        }
        tx.put(BY_SESSION, (&session.id, &turn.id), &turn.id)?;
        tx.put(TURNS, &turn.id, &turn)?;
        tx.put_session(&session)
    }

    fn note<T>(&self, outcome: &Result<T>) {
        if let Err(error) = outcome {
            tracing::debug!(turn = self.turn.id, "cannot save the turn: {error}");
            self.draft.lock().failure.get_or_insert_with(|| error.clone());
        }
    }
}

fn end(turn: &mut Turn, (status, mut error): Ending) {
    error.iter_mut().for_each(clip);
    (turn.status, turn.error, turn.finished) = (status, error, Some(Timestamp::now()));
}
