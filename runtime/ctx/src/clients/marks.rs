//! `ctx.marks`. Every call has it, since adding a mark only ever makes the gate stricter.

use demiurge_sandbox::wit::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::script::{Script, double};
use crate::view::{Row, View, row};

pub(super) fn rows<H: MarksHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, marks)]
}

pub trait MarksHost: Send + Sync + 'static {
    fn marks(&self) -> Marked;

    /// Sets those that are true, with the calling component as their source.
    fn mark(&self, marked: Marked);
}

/// Which of the two marks are set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Marked {
    pub untrusted: bool,
    pub private: bool,
}

impl<H: MarksHost + ?Sized> marks::Host for View<'_, H> {
    async fn current(&mut self) -> wasmtime::Result<marks::Kinds> {
        let Marked { untrusted, private } = self.host()?.marks();
        Ok(marks::Kinds { untrusted, private })
    }

    async fn add(&mut self, marks: marks::Kinds) -> wasmtime::Result<()> {
        self.host()?.mark(Marked { untrusted: marks.untrusted, private: marks.private });
        Ok(())
    }
}

double! {
    given {
        /// The session's marks before the call.
        marks: Marked,
    }
    noted {
        /// As they were after the call.
        marks: Marked,
    }
}

impl MarksHost for Script {
    fn marks(&self) -> Marked {
        self.noted.lock().marks.marks
    }

    fn mark(&self, marked: Marked) {
        let marks = &mut self.noted.lock().marks.marks;
        marks.untrusted |= marked.untrusted;
        marks.private |= marked.private;
    }
}
