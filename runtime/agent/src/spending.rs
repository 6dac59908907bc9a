//! What calls to the model cost, and the daily ceiling on them.

use demiurge_providers::{Reply, Request};
use demiurge_store::Tokens;
use jiff::Timestamp;
use jiff::civil::Date;

use crate::history::{request_tokens, tokens};
use crate::{Error, Runtime};

impl Runtime {
    pub(crate) fn today(&self) -> Date {
        self.timezone().zone.to_datetime(Timestamp::now()).date()
    }

    /// Fails once today's tokens have reached `limits.daily_tokens`. Every call to a model comes here first.
    pub(crate) fn check_ceiling(&self) -> Result<(), Error> {
        let Some(ceiling) = self.config().limits.daily_tokens else { return Ok(()) };
        let spent = self.store().read(|view| view.tokens_on(self.today()))?.total();
        if spent < ceiling { Ok(()) } else { Err(Error::Ceiling { spent, ceiling }) }
    }
}

/// What the server reported, or else an estimate, so that a silent server cannot spend past the ceiling.
pub(crate) fn spent(request: &Request<'_>, reply: &Reply) -> Tokens {
    match reply.usage {
        Some(usage) => Tokens {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: usage.cache_read_tokens,
            cache_write: usage.cache_write_tokens,
        },
        None => {
            let written = reply.text.len() + reply.tool_calls.iter().map(|call| call.arguments.len()).sum::<usize>();
            Tokens { input: request_tokens(request) as u64, output: tokens(written) as u64, ..Tokens::default() }
        }
    }
}
