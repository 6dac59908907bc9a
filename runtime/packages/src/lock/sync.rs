//! Makes a home match a lock, in one change or not at all.

use std::collections::BTreeMap;

use demiurge_ctx::Runner;
use demiurge_egress::Secrets;
use demiurge_store::AuditEntry;
use demiurge_surface::config::Repository as Settings;
use demiurge_surface::consent::{Ledger, PackageRecord, PackageRef};
use demiurge_surface::{Change, Env, Home, edit, files, real_path};
use serde_json::json;

use super::compare::{Differences, wheel_mismatches};
use super::rehearsal::Rehearsal;
use super::{LockFile, LockedPackage, title};
use crate::error::{Error, Result, refuse};
use crate::operation::{Effects, expect_core};
use crate::plan::{Libraries, begin_change, end_change, prepare};
use crate::release::Release;
use crate::render::secret_record;
use crate::repository::{Checkout, checkout_dir, expect_allowed, location};
use crate::wheels::{self, Environment, Index, Progress, Resolution, Staged};
use crate::{Action, Operation, Preview, Recipe, Repository, install, uninstall};

const CANNOT_MATCH: &str = "this home cannot be made to match the lock, and nothing was changed";

/// A sync that has been fetched and checked, and has changed nothing yet.
pub struct SyncPlan {
    /// Of each package that goes, and then of each that is installed or upgraded.
    pub previews: Vec<Preview>,
    lock: LockFile,
    differences: Differences,
    force_drift: bool,
    /// By alias and commit.
    fetched: BTreeMap<(String, Option<String>), (Option<Checkout>, Repository)>,
    wanted: Vec<Wanted>,
    /// The operator's libraries, if they are to change.
    own_libraries: Option<Resolution>,
    staged: Vec<Staged>,
}

/// A package that is to be installed or upgraded.
struct Wanted {
    locked: LockedPackage,
    action: Action,
    repository: Repository,
    recipe: Recipe,
    libraries: Libraries,
}

/// What a sync did.
pub struct Synced {
    pub previews: Vec<Preview>,
    pub audit_entries: Vec<AuditEntry>,
}

impl LockFile {
    /// Fetches what `home` lacks, and works the whole change out. With `force_drift`, edits to packages may be lost.
    pub async fn plan(self, home: &Home, force_drift: bool, progress: Progress<'_>) -> Result<SyncPlan> {
        let differences = self.compare(home)?;
        let (previews, fetched, wanted, own_libraries, staged) = Default::default();
        let mut plan =
            SyncPlan { previews, lock: self, differences, force_drift, fetched, wanted, own_libraries, staged };
        if plan.differences.lines.is_empty() {
            return Ok(plan);
        }
        let mut obstacles = Vec::new();
        let changed = plan.differences.repositories.iter().filter_map(|alias| plan.lock.repositories.get(alias));
        obstacles.extend(changed.filter_map(|settings| Some(expect_allowed(home, settings).err()?.to_string())));
        let mut is_barred = !obstacles.is_empty();
        for (index, action) in plan.differences.wanted.clone() {
            let locked = plan.lock.packages[index].clone();
            let name = title(&locked.package());
            match plan.fetch(home, locked, action, progress).await {
                Ok(wanted) => plan.wanted.push(wanted),
                Err(error) => {
                    is_barred |= error.is_barred();
                    obstacles.push(format!("{name}: {error}"));
                }
            }
        }
        if plan.differences.libraries {
            let (locked, index) = (&plan.lock.libraries, Index::new(None, &home.config()?, &home.env()?)?);
            let resolved = wheels::resolve_pinned(home, &locked.requested, &locked.wheels, &index, progress).await;
            let causes = match &resolved {
                Ok(resolved) => wheel_mismatches(&locked.wheels, &resolved.lock.records()),
                Err(error) => vec![error.to_string()],
            };
            obstacles.extend(causes.iter().map(|cause| format!("your libraries: {cause}")));
            is_barred |= matches!(resolved, Err(wheels::Error::Forbidden(_)));
            plan.own_libraries = resolved.ok();
        }
        if is_barred {
            return Err(Error::SeveralBarred(CANNOT_MATCH, obstacles));
        }
        if !obstacles.is_empty() {
            return Err(Error::Several(CANNOT_MATCH, obstacles));
        }
        plan.previews = plan.rehearse(home)?.0;
        Ok(plan)
    }

    /// The names in the secret store that its packages use, and that `home` has no value for.
    pub fn missing_secrets(&self, home: &Home) -> Result<Vec<String>> {
        let of = |one: &LockedPackage| -> Vec<String> {
            one.secrets.iter().map(|option| secret_record(&one.package(), option).key).collect()
        };
        let mut missing: Vec<String> = self.packages.iter().flat_map(of).collect();
        if !missing.is_empty() {
            let stored = Secrets::new(home.root(), Env::default()).names();
            let stored = stored.map_err(|error| Error::Refused(error.to_string()))?;
            missing.retain(|key| !stored.contains(key));
        }
        Ok(missing.iter().map(|key| crate::inert(key)).collect())
    }

    /// The settings of a repository, with the password that the home already has for its address.
    fn settings_in(&self, home: &Home, alias: &str) -> Result<Option<Settings>> {
        let Some(locked) = self.repositories.get(alias) else { return Ok(None) };
        let own = home.config()?.packages.repositories.shift_remove(alias);
        let own = own.filter(|own| own.kind == locked.kind && location(home, own) == location(home, locked));
        Ok(Some(Settings { url: own.map_or(locked.url.clone(), |own| own.url), ..locked.clone() }))
    }
}

impl SyncPlan {
    /// How the home differs from the lock, in words. There are none if it matches.
    pub fn differences(&self) -> &[String] {
        &self.differences.lines
    }

    /// Whether it has wheels to install, and so needs [`SyncPlan::prepare_libraries`] before it is applied.
    pub fn has_libraries(&self) -> bool {
        self.own_libraries.is_some() || self.wanted.iter().any(|one| !one.locked.wheels.is_empty())
    }

    /// Builds each environment beside its place. This runs the libraries' code in the sandbox, so call it once the
    /// operator has consented.
    pub async fn prepare_libraries(
        &mut self,
        home: &Home,
        runner: &Runner,
        progress: Progress<'_>,
    ) -> Result<Vec<String>> {
        let packaged: Vec<&Resolution> = self.wanted.iter().filter_map(|one| one.libraries.resolved.as_ref()).collect();
        self.staged = wheels::stage_all(home, &packaged, self.own_libraries.as_ref())?;
        prepare(&self.staged, runner, progress).await
    }

    /// Carries it out, all of it or none, and saves a revision. Call it once the operator has consented.
    pub fn apply(self, home: &Home) -> Result<Synced> {
        if self.has_libraries() && self.staged.is_empty() {
            refuse!("the libraries have not been prepared");
        }
        let held = begin_change(home)?;
        // The home was not locked while the operator read, so it or a repository may have changed since.
        let (previews, effects) = self.rehearse(home)?;
        if previews != self.previews || self.lock.compare(home)? != self.differences {
            refuse!("the home or a package changed after the preview was made; run the command again");
        }
        let mut change = held.change()?;
        let mut audit_entries = self.stage_repositories(home, &mut change)?;
        audit_entries.extend(previews.iter().flat_map(Preview::audit_entries));
        if let Some(after) = &self.own_libraries {
            audit_entries.extend(Environment::of(home).lock()?.audit_entries(&after.lock));
        }
        self.staged.iter().try_for_each(|environment| environment.join(&mut change))?;
        Effects::commit(&effects, home, change)?;
        drop(held);
        drop(self);
        end_change(home, "Sync the packages with a lock");
        Ok(Synced { previews, audit_entries })
    }

    async fn fetch(
        &mut self,
        home: &Home,
        locked: LockedPackage,
        action: Action,
        progress: Progress<'_>,
    ) -> Result<Wanted> {
        expect_core(home, &locked.core)?;
        let (alias, id) = (&locked.repository, &locked.id);
        let key = (alias.clone(), locked.commit.clone());
        if !self.fetched.contains_key(&key) {
            let Some(settings) = self.lock.settings_in(home, alias)? else { refuse!("the lock lacks `{alias}`") };
            progress(&format!("Reading the repository {alias}"));
            let fetched = Repository::fetch(home, alias, &settings, locked.commit.as_deref())?;
            self.fetched.insert(key.clone(), fetched);
        }
        let repository = self.fetched[&key].1.clone();
        let Some(recipe) = repository.recipe(id) else { refuse!("the repository `{alias}` has no such package") };
        let recipe = recipe?.clone();
        // No wheel is fetched for a package that the policy refuses.
        Release::open(home, repository.clone(), recipe.clone(), false)?;
        let libraries = Libraries::resolve(home, &recipe.dependencies, &locked.wheels, progress).await?;
        Ok(Wanted { locked, action, repository, recipe, libraries })
    }

    fn rehearse(&self, home: &Home) -> Result<(Vec<Preview>, Vec<Effects>)> {
        let (mut rehearsal, mut obstacles) = (Rehearsal::of(home)?, Vec::new());
        let mut note = |package: &PackageRef, done: Result<(), Vec<String>>| {
            obstacles.extend(done.err().into_iter().flatten().map(|cause| format!("{}: {cause}", title(package))));
        };
        let operation = |action, package: &PackageRef| Operation {
            force_drift: self.force_drift,
            ..Operation::new(action, &package.core, &package.to_string())
        };
        for package in self.differences.extra.iter().rev() {
            let leaving = operation(Action::Uninstall, package);
            note(package, rehearsal.step(|copy, ledger| uninstall::plan(copy, &leaving, ledger)));
        }
        for (place, one) in self.wanted.iter().enumerate() {
            let package = one.locked.package();
            let done = rehearsal.step(|copy, mut ledger| {
                hand_over_shared(&mut ledger, &package, &self.wanted[place + 1..]);
                let release = Release::open(home, one.repository.clone(), one.recipe.clone(), false)?;
                let (coming, locked) = (operation(one.action, &package), Some(&one.locked));
                let (preview, effects) = install::plan(copy, &coming, &release, &one.libraries, locked, ledger)?;
                let found = effects.ledger.find(&package).map(|record| LockedPackage::of(copy, record));
                let mismatches = found.map(|found| one.locked.mismatches(&found)).unwrap_or_default();
                if mismatches.is_empty() {
                    Ok((preview, effects))
                } else {
                    Err(Error::Several(CANNOT_MATCH, mismatches))
                }
            });
            note(&package, done);
        }
        if !obstacles.is_empty() {
            return Err(Error::Several(CANNOT_MATCH, obstacles));
        }
        rehearsal.arrange(&self.lock.pipelines)?;
        Ok((rehearsal.previews, rehearsal.effects))
    }

    /// Adds to `change` the repositories' settings and files, and gives what the audit is to be told of them.
    fn stage_repositories(&self, home: &Home, change: &mut Change<'_>) -> Result<Vec<AuditEntry>> {
        let (path, mut entries) = (home.config_path(), Vec::new());
        let mut text = if path.exists() { files::read_exact(&path)? } else { String::new() };
        for alias in &self.differences.repositories {
            let keys = ["packages", "repositories", alias.as_str()];
            change.remove(&checkout_dir(home, alias));
            text = match self.lock.settings_in(home, alias)? {
                Some(settings) => edit::set(&path, &text, &keys, &settings)?,
                None => edit::remove(&path, &text, &keys)?,
            };
            entries.push(match self.lock.repositories.get(alias) {
                Some(settings) => AuditEntry::by_operator("repository.add", alias)
                    .with_detail(json!(super::portable(home, settings)).to_string()),
                None => AuditEntry::by_operator("repository.remove", alias),
            });
        }
        if !entries.is_empty() {
            change.write(&real_path(&path), text.as_bytes())?;
        }
        // Of several commits the last stays, so that a later `upgrade` starts from what the lock has.
        for one in &self.wanted {
            let key = (one.locked.repository.clone(), one.locked.commit.clone());
            if let Some((Some(checkout), _)) = self.fetched.get(&key).filter(|_| self.is_last_of_its_repository(one)) {
                change.move_folder(&checkout.folder(), &checkout_dir(home, &key.0))?;
            }
        }
        Ok(entries)
    }

    fn is_last_of_its_repository(&self, one: &Wanted) -> bool {
        let last = self.wanted.iter().rfind(|other| other.locked.repository == one.locked.repository);
        last.is_some_and(|last| std::ptr::eq(last, one))
    }
}

/// A component that two packages share can change only while one holds it. So those that are yet to be upgraded let go
/// of what they share with `package`, and share it again in their turn.
fn hand_over_shared(ledger: &mut Ledger, package: &PackageRef, later: &[Wanted]) {
    let Some(own) = ledger.find(package).map(|record| record.components.clone()) else { return };
    let is_later = |record: &&mut PackageRecord| later.iter().any(|one| one.locked.package() == record.package);
    for record in ledger.packages.iter_mut().filter(is_later) {
        record.components.retain(|theirs| own.iter().all(|one| one.path != theirs.path));
    }
}
