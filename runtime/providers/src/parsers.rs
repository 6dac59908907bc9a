//! The readers of a model's response without a connection, for the fuzzer.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use crate::protocol::Draft;
use crate::{Failure, Reply, anthropic, events, openai, responses};

/// What each protocol makes of one body.
pub fn replies(body: &[u8]) -> [Result<Reply, Failure>; 3] {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it needs no threads");
    runtime.block_on(async {
        [
            reply::<openai::reply::Completion>(body).await,
            reply::<anthropic::reply::Blocks>(body).await,
            reply::<responses::reply::Output>(body).await,
        ]
    })
}

async fn reply<D: Draft>(body: &[u8]) -> Result<Reply, Failure> {
    let mut events = events::read(stream::iter([Ok(body.to_vec().into())]).boxed(), Duration::MAX).await?;
    let mut draft = D::default();
    while let Some(event) = events.try_next().await? {
        draft.add(event, &|_| ())?;
    }
    Ok(draft.into_reply())
}
