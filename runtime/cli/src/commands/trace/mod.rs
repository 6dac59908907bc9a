//! `demiurge trace`.

mod timeline;

use demiurge_store::{Activity, Event, Order, Turn, View};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::records::Records;

/// Far past any limit on child agents; it keeps a record that names itself from recursing for ever.
const DEEPEST: usize = 32;

/// Draw what a turn did, and how long each part took
///
/// Shows slots, model calls, tools and child agents on one timeline, with tokens, denials and what each slot put in
/// the prompt.
#[derive(clap::Args)]
pub struct Args {
    /// The turn's id [default: the latest turn, of --session or --core if given]
    turn: Option<String>,
    /// Take the latest turn of this session
    #[arg(long, value_name = "ID", conflicts_with = "turn")]
    session: Option<String>,
    /// Show whole texts instead of their first lines
    #[arg(long)]
    full: bool,
}

#[derive(Serialize)]
pub struct Trace {
    #[serde(flatten)]
    turn: Turn,
    #[serde(serialize_with = "events_as_json")]
    events: Vec<Event>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Trace>,
}

impl Trace {
    /// Without the turns of its children.
    pub fn flat(view: &View<'_>, turn: Turn) -> demiurge_store::Result<Self> {
        Ok(Self { events: view.events(&turn.id)?, turn, children: Vec::new() })
    }

    fn whole(view: &View<'_>, turn: Turn, depth: usize) -> demiurge_store::Result<Self> {
        let mut trace = Self::flat(view, turn)?;
        for event in trace.events.iter().filter(|_| depth < DEEPEST) {
            // By session, since a child in the background has no turn yet when its parent records it.
            if let Activity::Child { session, .. } = &event.what {
                view.scan_turns(Some(session), Order::Ascending, |child| {
                    trace.children.push(Self::whole(view, child, depth + 1)?);
                    Ok(false)
                })?;
            }
        }
        Ok(trace)
    }
}

/// One flat object each, with its `type` and with milliseconds, as `run --json` has them.
fn events_as_json<S: Serializer>(events: &[Event], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(events.iter().map(|event| {
        let mut object = Map::new();
        if let Value::Object(tagged) = json!(event.what)
            && let Some((kind, Value::Object(fields))) = tagged.into_iter().next()
        {
            object.insert("type".into(), kind.into());
            object.insert("start_millis".into(), json!(event.at as f64 / 1e3));
            object.insert("millis".into(), json!(event.micros as f64 / 1e3));
            object.extend(fields);
        }
        object
    }))
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let records = Records::open(app)?;
    if let Some(id) = &args.session {
        records.session(id)?;
    }
    let trace = records.store.read(|view| {
        let turn = match &args.turn {
            Some(id) => view.turn(id.trim())?,
            None => latest(view, args.session.as_deref(), app.core_flag())?,
        };
        turn.map(|turn| Trace::whole(view, turn, 0)).transpose()
    })?;
    let trace = trace.ok_or_else(|| match &args.turn {
        Some(id) => CommandError::failed(format!("there is no trace of a turn `{id}`")).hint(
            "`demiurge sessions show ID` lists a session's turns, and `demiurge trace --session ID` draws its latest",
        ),
        None => CommandError::failed("there is no turn to trace").hint("run one with `demiurge run TEXT`"),
    })?;
    app.ui.report(&json!({"ok": true, "turn": trace}), |ui| timeline::draw(ui, &records, &trace, args.full))
}

/// A child's turn begins after its parent's, and is drawn inside it, so it counts only when it is asked for.
fn latest(view: &View<'_>, session: Option<&str>, core: Option<&str>) -> demiurge_store::Result<Option<Turn>> {
    let mut found = None;
    view.scan_turns(session, Order::Descending, |turn| {
        let wanted = session.is_some() || core.is_none_or(|core| core == turn.core);
        let is_child = session.is_none() && turn.parent.is_some();
        if wanted && (!is_child || found.is_none()) {
            found = Some(turn);
        }
        Ok(!wanted || is_child)
    })?;
    Ok(found)
}
