//! Routes each import of `wit/` to the call's [`Ctx`](crate::Ctx), within the call's time.

use std::time::Duration;

use futures::FutureExt;
use wasmtime::Result;

use crate::operations::Product;
use crate::state::{Expired, State, in_time};
use crate::wit::types::{ChildRequest, Message, MessageRole, Module, Refusal, RefusalKind, StateChange};
use crate::wit::*;
use crate::{Answer, StateScope, embedded};

/// `flock` cannot be cancelled while it waits, so a lock that is held elsewhere is tried again this often.
const LOCK_RETRY: Duration = Duration::from_millis(2);

impl types::Host for State {}

impl capability::Host for State {
    fn can(&mut self, capability: String) -> Result<bool> {
        Ok(self.host()?.can(&capability))
    }

    fn require(&mut self, capability: String) -> Result<Answer<()>> {
        Ok(self.host()?.require(&capability))
    }

    fn require_target(&mut self, name: String, target: Option<String>) -> Result<Answer<()>> {
        Ok(self.host()?.require_target(&name, target.as_deref()))
    }

    fn missed_variable(&mut self, name: String, required: bool) -> Result<String> {
        Ok(self.host()?.missed_variable(&name, required))
    }
}

impl session::Host for State {
    fn describe(&mut self) -> Result<session::Facts> {
        Ok(self.host()?.session())
    }
}

impl modules::Host for State {
    fn authored(&mut self, name: String) -> Result<Answer<Option<Module>>> {
        let Some(program) = &self.program else { return Ok(Ok(None)) };
        Ok(match program.find(&name) {
            None => self.host()?.missed_library(&name).map(|()| None),
            found => Ok(found),
        })
    }

    fn standard(&mut self, name: String) -> Result<Option<Module>> {
        Ok(embedded::standard_module(&name))
    }
}

impl operations::Host for State {
    async fn wait(&mut self, nanoseconds: Option<u64>) -> Result<Option<Vec<u32>>> {
        let limit = nanoseconds.map_or(Duration::MAX, Duration::from_nanos);
        if !limit.is_zero()
            && self.idle(|operations| tokio::time::timeout(limit, operations.any()).boxed()).await.is_none()
        {
            return self.allow_last_words().map(|()| None);
        }
        Ok(Some(self.operations.report()))
    }

    fn cancel(&mut self, operation: u32) -> Result<()> {
        self.operations.cancel(operation);
        Ok(())
    }

    fn give_up(&mut self, frames: String) -> Result<()> {
        Err(Expired(frames).into())
    }
}

impl files::Host for State {
    async fn lock(&mut self, inode: u64, mode: files::LockMode, wait: bool) -> Result<Answer<bool>> {
        loop {
            match self.files.try_lock(inode, mode) {
                Ok(false) if wait => in_time(&self.clock, tokio::time::sleep(LOCK_RETRY)).await?,
                locked => return Ok(locked.map_err(|error| RefusalKind::Io.because(error))),
            }
        }
    }

    fn last_refusal(&mut self) -> Result<Option<Refusal>> {
        Ok(self.files.take_refusal())
    }
}

impl bootstrap::Host for State {
    fn add(&mut self, text: String) -> Result<Answer<()>> {
        Ok(self.host()?.add_bootstrap(text))
    }
}

impl turn::Host for State {
    fn describe(&mut self) -> Result<turn::Facts> {
        Ok(self.host()?.turn())
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.host()?.text())
    }
}

impl input::Host for State {
    fn attachments(&mut self) -> Result<Vec<String>> {
        Ok(self.host()?.attachments())
    }
}

impl prompt::Host for State {
    fn add(&mut self, section: prompt::Section, text: String, keep: Option<bool>) -> Result<Answer<()>> {
        Ok(self.host()?.add_context(section, text, keep))
    }
}

impl input_rewrite::Host for State {
    fn rewrite(&mut self, text: String) -> Result<Answer<()>> {
        Ok(self.host()?.rewrite_input(text))
    }
}

impl skills::Host for State {
    fn activate(&mut self, name: String) -> Result<Answer<()>> {
        Ok(self.host()?.activate_skill(name))
    }
}

impl output::Host for State {
    fn response_text(&mut self) -> Result<String> {
        Ok(self.host()?.response_text())
    }

    fn turn_result(&mut self) -> Result<Option<String>> {
        Ok(self.host()?.turn_result())
    }
}

impl turn_result::Host for State {
    fn set(&mut self, value: String) -> Result<Answer<()>> {
        Ok(self.host()?.set_result(value))
    }
}

impl delivery::Host for State {
    async fn send(&mut self, request: delivery::Request) -> Result<Answer<String>> {
        in_time(&self.clock, self.host()?.deliver(request)).await
    }
}

impl history::Host for State {
    async fn recent(&mut self, limit: u32, roles: Vec<MessageRole>) -> Result<Answer<Vec<Message>>> {
        in_time(&self.clock, self.host()?.history(limit, roles, false)).await
    }
}

impl history_full::Host for State {
    async fn recent(&mut self, limit: u32, roles: Vec<MessageRole>) -> Result<Answer<Vec<Message>>> {
        in_time(&self.clock, self.host()?.history(limit, roles, true)).await
    }
}

macro_rules! state {
    ($read:ident, $write:ident, $scope:expr) => {
        impl $read::Host for State {
            async fn get(&mut self, key: String) -> Result<Answer<Option<String>>> {
                in_time(&self.clock, self.host()?.state_get($scope, key)).await
            }

            async fn snapshot(&mut self) -> Result<Answer<String>> {
                in_time(&self.clock, self.host()?.state_snapshot($scope)).await
            }
        }

        impl $write::Host for State {
            async fn write(&mut self, key: String, change: StateChange) -> Result<Answer<Option<String>>> {
                in_time(&self.clock, self.host()?.state_write($scope, key, change)).await
            }
        }
    };
}

state!(state_core_read, state_core_write, StateScope::Core);
state!(state_session_read, state_session_write, StateScope::Session);

impl tools::Host for State {
    fn start(&mut self, name: String, arguments: String) -> Result<Answer<u32>> {
        let bytes = name.len() + arguments.len();
        let work = self.host()?.call_tool(name, arguments, self.clock.clone());
        Ok(self.operations.start(bytes, work, Product::Json))
    }

    async fn finish(&mut self, operation: u32) -> Result<Answer<String>> {
        self.finish_json(operation).await
    }
}

impl agents_run::Host for State {
    fn start(&mut self, request: ChildRequest) -> Result<Answer<u32>> {
        let bytes = request.text.len() + request.context.iter().map(String::len).sum::<usize>();
        let work = self.host()?.run_agent(request, self.clock.clone());
        Ok(self.operations.start(bytes, work, Product::Json))
    }

    async fn finish(&mut self, operation: u32) -> Result<Answer<String>> {
        self.finish_json(operation).await
    }
}

impl agents_spawn::Host for State {
    async fn spawn(&mut self, request: ChildRequest) -> Result<Answer<agents_spawn::Handle>> {
        in_time(&self.clock, self.host()?.spawn_agent(request)).await
    }
}

impl http::Host for State {
    fn start(&mut self, request: http::Request) -> Result<Answer<u32>> {
        let headers: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let bytes = request.url.len() + headers + request.body.len();
        let work = self.host()?.fetch(request);
        Ok(self.operations.start(bytes, work, Product::Response))
    }

    async fn finish(&mut self, operation: u32) -> Result<Answer<http::Response>> {
        Ok(self.finish_any(operation).await?.and_then(|product| match product {
            Product::Response(response) => Ok(response),
            Product::Json(_) => Err(of_another_kind()),
        }))
    }
}

impl State {
    async fn finish_any(&mut self, operation: u32) -> Result<Answer<Product>> {
        Ok(self.idle(|operations| operations.finish(operation).boxed()).await.ok_or_else(Expired::default)?)
    }

    async fn finish_json(&mut self, operation: u32) -> Result<Answer<String>> {
        Ok(self.finish_any(operation).await?.and_then(|product| match product {
            Product::Json(text) => Ok(text),
            Product::Response(_) => Err(of_another_kind()),
        }))
    }
}

fn of_another_kind() -> Refusal {
    RefusalKind::Invalid.because("the operation belongs to another interface")
}
