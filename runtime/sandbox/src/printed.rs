//! Keeps the start of what a guest prints, and drops the rest.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

#[derive(Clone)]
pub(crate) struct Printed {
    limit: usize,
    /// What was kept, and how many bytes were not.
    seen: Arc<Mutex<(Vec<u8>, u64)>>,
}

impl Printed {
    pub fn new(limit: usize) -> Printed {
        Printed { limit, seen: Arc::default() }
    }

    pub fn text(&self) -> String {
        let (kept, dropped) = &*self.seen.lock();
        let text = String::from_utf8_lossy(kept);
        match dropped {
            0 => text.into_owned(),
            _ => format!("{text}\n[{dropped} more bytes were dropped: limits.call_output]"),
        }
    }
}

impl OutputStream for Printed {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let (kept, dropped) = &mut *self.seen.lock();
        let fits = bytes.len().min(self.limit - kept.len());
        kept.extend_from_slice(&bytes[..fits]);
        *dropped += (bytes.len() - fits) as u64;
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(1 << 20)
    }
}

#[async_trait::async_trait]
impl Pollable for Printed {
    async fn ready(&mut self) {}
}

impl IsTerminal for Printed {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Printed {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3, which is not linked, would use this.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}
