//! The JSON values in a response body, whether it came as server-sent events or in one piece.

use std::{io, time::Duration};

use eventsource_stream::{EventStreamError, Eventsource};
use futures::{StreamExt, TryStreamExt, future::ready, stream, stream::BoxStream};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio_util::io::StreamReader;

use crate::Failure;

const MOST_BYTES: usize = demiurge_egress::BODY_LIMIT;

pub(crate) enum Event {
    /// One event of a stream.
    Piece(Value),
    /// The `[DONE]` that ends OpenAI's streams.
    Done,
    /// A body that is not a stream.
    Whole(Value),
}

impl Event {
    /// Whether it only shows that the connection is open.
    pub(crate) fn is_keep_alive(&self) -> bool {
        let Self::Piece(piece) = self else { return false };
        let is_blank = |(name, value): (&String, &Value)| name == "role" || value.is_null() || value == "";
        matches!(piece["type"].as_str(), Some("ping" | "keepalive" | "response.in_progress"))
            || piece["choices"][0]["delta"].as_object().is_some_and(|delta| delta.iter().all(is_blank))
    }
}

pub(crate) type Body = BoxStream<'static, reqwest::Result<bytes::Bytes>>;
pub(crate) type Events = BoxStream<'static, Result<Event, Failure>>;

/// The body decides what it is, since servers ignore `stream` and mislabel their content type. It fails
/// when no byte has come for `patience`, so that comments and blank lines count as signs of life.
pub(crate) async fn read(body: Body, patience: Duration) -> Result<Events, Failure> {
    let mut lines = lines(StreamReader::new(bounded(body, patience))).boxed();
    let first = loop {
        match lines.try_next().await.map_err(broken)? {
            Some(line) if line.trim().is_empty() => {}
            Some(line) => break line.trim_start_matches('\u{feff}').trim_start().to_owned(),
            None => return Err(Failure::Interrupted("the response was empty".into())),
        }
    };
    let streamed = [":", "data:", "event:", "id:", "retry:", "error:"].iter().any(|field| first.starts_with(field));
    let lines = stream::once(ready(Ok(first))).chain(lines);
    if !streamed {
        let text: String = lines.try_collect().await.map_err(broken)?;
        let whole = serde_json::from_str(&text).map_err(|_| Failure::Malformed(text))?;
        return Ok(stream::once(ready(Ok(Event::Whole(whole)))).boxed());
    }
    // llama.cpp reports a fault in a field of its own, and some servers leave out the blank line after the last event.
    let lines = lines.map_ok(|line| match line.strip_prefix("error:") {
        Some(fault) => format!("data: {{\"error\":{}}}\n", fault.trim()),
        None => line,
    });
    let events = lines.chain(stream::once(ready(Ok("\n\n".into())))).eventsource();
    let events = events.map_err(|error| match error {
        EventStreamError::Transport(error) => broken(error),
        error => Failure::Interrupted(error.to_string()),
    });
    Ok(events.map_ok(|event| stream::iter(values(&event.data))).try_flatten().boxed())
}

/// An event normally holds one value, but holds several when the server put no blank line between them.
fn values(data: &str) -> Vec<Result<Event, Failure>> {
    let (data, done) = data.trim().strip_suffix("[DONE]").map_or((data.trim(), false), |rest| (rest, true));
    let mut events = Vec::new();
    // Anything else is a keep-alive, such as `data: ping`.
    if data.starts_with('{') {
        let parsed = serde_json::Deserializer::from_str(data).into_iter();
        let cut = |error: serde_json::Error| Failure::Interrupted(format!("an event is not JSON: {error}"));
        events.extend(parsed.map(|value| value.map(Event::Piece).map_err(cut)));
    }
    events.extend(done.then_some(Ok(Event::Done)));
    events
}

/// The event parser is given whole lines, as it would otherwise scan a long line again for each packet.
fn lines(body: impl AsyncBufRead + Unpin) -> impl futures::Stream<Item = io::Result<String>> {
    stream::try_unfold(body, async |mut body| {
        let mut line = Vec::new();
        let read = body.read_until(b'\n', &mut line).await?;
        Ok((read > 0).then(|| (String::from_utf8_lossy(&line).into_owned(), body)))
    })
}

/// The line reader passes on only I/O errors, so a failure travels inside one.
fn bounded(body: Body, patience: Duration) -> BoxStream<'static, io::Result<bytes::Bytes>> {
    let chunks = stream::try_unfold((body, 0), move |(mut body, before)| async move {
        let next = tokio::time::timeout(patience, body.try_next()).await.map_err(|_| Failure::TimedOut(patience))?;
        let next = next.map_err(|error| Failure::Interrupted(demiurge_egress::cause(&error)))?;
        let Some(chunk) = next else { return Ok(None) };
        let total = before + chunk.len();
        if total > MOST_BYTES {
            return Err(Failure::Malformed(format!("it is over the limit of {} MiB", MOST_BYTES >> 20)));
        }
        Ok(Some((chunk, (body, total))))
    });
    chunks.map_err(io::Error::other).fuse().boxed()
}

fn broken(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Failure::Interrupted(error.to_string()))
}
