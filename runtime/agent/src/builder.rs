//! Opening a runtime, for the command line and for programs that embed one. `examples/turn.rs` runs a turn with it.

use std::path::PathBuf;

use demiurge_surface::Home;

use crate::error::Error;
use crate::evolve;
use crate::runtime::{Options, Runtime};

/// Chooses what a runtime uses in place of the home's own settings. Each setter takes a value, or `None` for no choice.
pub struct Builder {
    home: Home,
    options: Options,
    creates_home: bool,
}

impl Runtime {
    pub fn builder(home: Home) -> Builder {
        Builder { home, options: Options::default(), creates_home: false }
    }
}

impl Builder {
    /// Creates what the home lacks, with the default cores.
    pub fn create_home(self) -> Self {
        Self { creates_home: true, ..self }
    }

    /// A provider's id, or `fake`.
    pub fn provider<'a>(mut self, id: impl Into<Option<&'a str>>) -> Self {
        self.options.models.provider = id.into().map(str::to_owned);
        self
    }

    pub fn model<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.options.models.model = name.into().map(str::to_owned);
        self
    }

    /// The responses that the fake provider plays.
    pub fn fake_script(mut self, file: impl Into<Option<PathBuf>>) -> Self {
        self.options.models.fake_script = file.into();
        self
    }

    pub fn workspace(mut self, folder: impl Into<Option<PathBuf>>) -> Self {
        self.options.workspace = folder.into();
        self
    }

    /// The folder that a person ran the program in, which is the workspace unless something names another.
    pub fn launched_in(mut self, folder: impl Into<Option<PathBuf>>) -> Self {
        self.options.launched_in = folder.into();
        self
    }

    /// An IANA name.
    pub fn timezone<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.options.timezone = name.into().map(str::to_owned);
        self
    }

    /// Nothing is compiled or connected until a turn needs it.
    pub fn open(self) -> Result<Runtime, Error> {
        if self.creates_home {
            self.home.create()?;
        }
        Runtime::open(self.home, self.options, evolve::tool)
    }
}
