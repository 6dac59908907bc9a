//! How far a part of a core is trusted with a conversation, which depends on the package that it came from.

use std::sync::Arc;

use demiurge_grants::{Capability, Denial, Name, Remedy};

use crate::Home;
use crate::consent::{self, ConsentError, PackageRef, TrustLevel};

/// The standing of a slot, tool, command, skill, schedule, MCP server or packaged core. The default is the operator's
/// own, which is trusted with everything. Packages are named here as `REPOSITORY/ID`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trust(Option<Arc<PackageTrust>>);

#[derive(Debug, PartialEq, Eq)]
struct PackageTrust {
    package: PackageRef,
    name: String,
    level: TrustLevel,
    way_out: Option<String>,
    holds_private: bool,
}

impl Trust {
    pub(crate) fn of(package: PackageRef, level: TrustLevel, way_out: Option<String>, holds_private: bool) -> Self {
        Self(Some(Arc::new(PackageTrust { name: package.to_string(), package, level, way_out, holds_private })))
    }

    /// Its package, unless it is the operator's own.
    pub fn name(&self) -> Option<&str> {
        Some(&self.0.as_ref()?.name)
    }

    pub fn package(&self) -> Option<&PackageRef> {
        Some(&self.0.as_ref()?.package)
    }

    /// Its package, if that package's words make a session untrusted.
    pub fn untrusted_package(&self) -> Option<&str> {
        self.name().filter(|_| self.level() == TrustLevel::Untrusted)
    }

    /// Its package, if that must be kept out of private sessions: it has a way out, and lacks `conversation.private`.
    pub fn needs_private_grant(&self) -> Option<&str> {
        self.name().filter(|_| !self.predates_marks() && self.way_out().is_some() && !self.holds_private())
    }

    /// Whether its package was installed before sessions had marks, and so is not bound by them.
    pub fn predates_marks(&self) -> bool {
        self.level() == TrustLevel::PredatesMarks
    }

    /// One way in which its package could send text off the machine, as a clause.
    pub fn way_out(&self) -> Option<&str> {
        self.0.as_ref()?.way_out.as_deref()
    }

    /// Whether its package holds `conversation.private`.
    pub fn holds_private(&self) -> bool {
        self.0.as_ref().is_some_and(|trust| trust.holds_private)
    }

    /// The refusal of a private session, with the command that would lift it, if its package is kept out of them.
    pub fn private_denial(&self) -> Option<Denial> {
        let PackageRef { core, id, .. } = self.needs_private_grant().and(self.package())?;
        let remedy = Remedy::Package { package: id.clone(), core: core.clone() };
        Some(Denial { needed: Capability::bare(Name::ConversationPrivate), remedy })
    }

    /// Gives its package `conversation.private` for good. It waits for the lock on the home, and takes effect when the
    /// core is next loaded.
    pub fn grant_private(&self, home: &Home) -> Result<(), ConsentError> {
        let grant = Capability::bare(Name::ConversationPrivate);
        self.package().map_or(Ok(()), |package| consent::add_grant(home.root(), package, grant))
    }

    fn level(&self) -> TrustLevel {
        self.0.as_ref().map_or(TrustLevel::Trusted, |trust| trust.level)
    }
}
