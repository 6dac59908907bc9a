//! Works out an install or an upgrade: what goes where, and what the operator is asked to consent to.

use std::collections::BTreeMap;

use demiurge_grants::DATA_FOLDERS;
use demiurge_surface::consent::{Kind, Ledger, MARKER, PackageRecord, PackageRef};
use demiurge_surface::edit::{self, Place};
use demiurge_surface::{Core, Home, files};
use serde_json::Value;

use crate::error::{Result, refuse};
use crate::lock::LockedPackage;
use crate::operation::{Effects, Step};
use crate::options::Answers;
use crate::plan::Libraries;
use crate::preview::{Change, Fate};
use crate::release::Release;
use crate::render::{Rendered, Renderer, secret_record};
use crate::source::Files;
use crate::stage::Stage;
use crate::text::{inert, prose};
use crate::{
    Action, Catalog, Operation, Preview, Recipe, approve, consent, drift, leftovers, provenance, target, uninstall,
};

/// The record that an upgrade replaces, and what is to be installed.
pub(crate) fn find(home: &Home, operation: &Operation, ledger: &Ledger) -> Result<(Option<PackageRecord>, Release)> {
    let old = replaced(operation, ledger)?;
    let name = old.as_ref().map_or_else(|| operation.package.clone(), |old| old.package.to_string());
    let (repository, recipe) = Catalog::of(home)?.find(&name)?;
    Ok((old, Release::open(home, repository, recipe, operation.is_draft)?))
}

fn replaced(operation: &Operation, ledger: &Ledger) -> Result<Option<PackageRecord>> {
    (operation.action == Action::Upgrade).then(|| operation.installed(ledger)).transpose()
}

/// The options and grants start from `locked` if that is given, and otherwise from the version that is replaced.
pub(crate) fn plan(
    home: &Home,
    operation: &Operation,
    release: &Release,
    libraries: &Libraries,
    locked: Option<&LockedPackage>,
    mut ledger: Ledger,
) -> Result<(Preview, Effects)> {
    let (old, Release { repository, recipe, .. }) = (replaced(operation, &ledger)?, release);
    if recipe.dependencies != libraries.asked {
        refuse!("the package changed after the preview was made; run the command again");
    }
    let package =
        PackageRef { core: operation.core.clone(), repository: repository.alias.clone(), id: recipe.id.clone() };
    let same_id = |other: &&PackageRecord| other.package.core == package.core && other.package.id == package.id;
    // Rolling an install back takes its files away and leaves its record.
    let is_gone =
        |other: &PackageRecord| other.components.iter().all(|one| !home.agents_dir().join(&one.path).exists());
    let stale = ledger.packages.extract_if(.., |other| old.is_none() && same_id(&&*other) && is_gone(other)).next();
    if let (None, Some(other)) = (&old, ledger.packages.iter().find(same_id)) {
        let (other, core) = (&other.package, &package.core);
        refuse!(
            "`{other}` is already installed in `{core}`; change it with `demiurge package upgrade`, or uninstall it"
        );
    }
    let core = home.load_core(&operation.core)?;
    if let Some(owner) = &core.packaged {
        refuse!("the core `{}` belongs to the package `{owner}`, so nothing else can be installed in it", core.id);
    }

    let mut effects = Effects::default();
    let mut record = old.clone().unwrap_or_else(|| PackageRecord::unapproved(package, Vec::new()));
    if let Some(locked) = locked {
        locked.copy_choices_to(&mut record);
    }
    let answers = answer(recipe, operation, &mut record, &mut effects)?;
    let held = old.iter().chain(&stale).flat_map(|before| &before.secrets);
    effects.forget = held.filter(|secret| !record.secrets.contains(secret)).map(|secret| secret.key.clone()).collect();
    let renderer =
        Renderer { recipe, source: &repository.source, core: &core, answers: &answers, secrets: &record.secrets };
    let rendered = renderer.components()?;
    record.components = rendered.iter().map(Rendered::record).collect();
    record.trust = repository.trust();
    record.daily_tokens = recipe.daily_tokens;
    record.wheels = libraries.wheels();
    (record.source, record.edited) = (Some(release.source.clone()), false);
    release.expect_signed(&rendered, &record.wheels)?;

    let mut preview = Preview::new(operation.action, &record.package);
    preview.needs_consent = !repository.is_trusted();
    preview.stored_secrets = effects.store.iter().map(|(key, _)| key.clone()).collect();
    preview.removed_secrets.clone_from(&effects.forget);
    preview.commit.clone_from(&release.source.commit);
    if let Some(old) = &old {
        preview.drift = drift::discard(home, old, operation.force_drift)?;
    }
    let site = Site { home, core: &core, ledger: &ledger, package: &record.package, old: old.as_ref() };
    site.arrange(&rendered, &mut effects, &mut preview)?;

    let origin = |one: &Rendered| (one.path.clone(), repository.source.locate(&one.recipe.source_path()));
    let origins = rendered.iter().map(origin).collect();
    let stage = Stage::new(home, &consent::cores(&record), origins)?;
    stage.apply(&effects.first)?;
    stage.apply(&effects.then)?;
    let entry = provenance::entry(&record, recipe, repository, &rendered);
    effects.then.push(provenance::update(home, &operation.core, &recipe.id, Some(entry))?);
    effects.ledger = approve::grant_consent(&stage, operation, ledger, record, &mut preview)?;

    preview.about = prose(format!("{}: {}", recipe.name, recipe.summary).trim_matches([':', ' ']));
    preview.manual_dependencies = recipe.manual_dependencies.iter().map(|name| prose(name)).collect();
    preview.warnings.extend(libraries.resolved.iter().flat_map(|resolved| &resolved.notes).map(|note| inert(note)));
    release.settle_signer(operation, old.as_ref(), &mut effects.ledger, &mut preview)?;
    preview.suggest_hosts(rendered.iter().filter_map(|one| one.files.get("config.yaml")));
    Ok((preview, effects))
}

/// Resolves the options, and notes in `record` what to keep of them. A secret's value goes only to the store.
fn answer(
    recipe: &Recipe,
    operation: &Operation,
    record: &mut PackageRecord,
    effects: &mut Effects,
) -> Result<Answers> {
    let is_secret = |id: &str| recipe.option(id).is_some_and(|option| option.is_secret());
    let mut kept: BTreeMap<String, Value> = std::mem::take(&mut record.options);
    let before = std::mem::take(&mut record.secrets);
    let still_secret = before.iter().filter(|secret| is_secret(&secret.option));
    kept.extend(still_secret.map(|secret| (secret.option.clone(), secret.placeholder.as_str().into())));

    let answers = Answers::resolve(&recipe.id, &recipe.options, &operation.options, &kept)?;
    for (id, value) in &answers.0 {
        if !is_secret(id) {
            record.options.insert(id.clone(), value.clone());
        } else if !value.is_null() {
            let secret = secret_record(&record.package, id);
            if *value != secret.placeholder {
                effects.store.push((secret.key.clone(), answers.text(id)));
            }
            record.secrets.push(secret);
        }
    }
    Ok(answers)
}

/// The core that a package is going into, as it is now.
struct Site<'a> {
    home: &'a Home,
    core: &'a Core,
    ledger: &'a Ledger,
    package: &'a PackageRef,
    /// The version that is being replaced.
    old: Option<&'a PackageRecord>,
}

impl Site<'_> {
    fn arrange(&self, rendered: &[Rendered], effects: &mut Effects, preview: &mut Preview) -> Result<()> {
        let changes = &mut preview.changes;
        let pipelines = self.core.root.join(self.core.roots.pipelines());
        let before = files::read_exact(&pipelines)?;
        let mut order = before.clone();

        let (old, mut removed) = (self.old.iter().flat_map(|old| &old.components), Vec::new());
        for gone in old.filter(|old| rendered.iter().all(|one| one.path != old.path)) {
            let fate = uninstall::fate(self.ledger, self.package, gone);
            if fate == Fate::Remove {
                effects.first.push(Step::Remove(gone.path.clone()));
                order = uninstall::unlist(&pipelines, order, gone)?;
                removed.push(gone.clone());
            }
            changes.push(Change::new(&self.core.id, gone.kind, &gone.path, fate));
        }
        for one in rendered {
            let mut change = Change::new(&self.core.id, one.recipe.kind, &one.path, self.fate(one)?);
            if matches!(change.fate, Fate::Add | Fate::Replace) {
                effects.then.extend(self.steps(one));
            }
            if let (Fate::Add, Some(phase), Some(at)) = (change.fate, one.recipe.kind.phase(), &one.recipe.pipeline) {
                let (place, words) = match (&at.before, &at.after) {
                    (Some(other), _) => (Place::Before(other), format!("before {}", prose(other))),
                    (_, Some(other)) => (Place::After(other), format!("after {}", prose(other))),
                    _ => (Place::Last, "last".to_owned()),
                };
                let id = one.path.rsplit('/').next().unwrap_or_default();
                order = edit::insert_slot(&pipelines, &order, phase, at.group, id, place)?;
                change.pipeline = Some(format!("{}, {words}", at.group));
            }
            changes.push(change);
        }
        effects.first.extend(leftovers::clear(self.home, &self.core.id, &removed, preview));
        if order != before {
            preview.warnings.extend(uninstall::silencing(&pipelines, &before, &order));
            effects
                .then
                .push(Step::File(format!("{}/{}", self.core.id, self.core.roots.pipelines()), order.into_bytes()));
        }
        Ok(())
    }

    fn fate(&self, one: &Rendered) -> Result<Fate> {
        let (agents, shown) = (self.home.agents_dir(), drift::shown(&self.core.id, &one.path));
        let on_disk = one.recipe.kind.hash_files(&agents.join(&one.path)).ok();
        let same = on_disk == Some(one.record().files);
        if let Some((holder, held)) = self.ledger.holders(&one.path).find(|(holder, _)| holder.package != *self.package)
        {
            let other = &holder.package;
            if other.repository == self.package.repository && held.kind == one.recipe.kind && same {
                return Ok(Fate::Share);
            }
            refuse!(
                "{shown} belongs to `{other}` in `{}`, and two packages share a component only from one repository and \
                 with the same content; uninstall that one first",
                other.core
            );
        }
        let is_own = |path: &String| self.old.is_some_and(|old| old.components.iter().any(|own| own.path == *path));
        if let Some(taken) = target::occupants(&agents, &one.path).iter().find(|path| !is_own(path)) {
            let taken = drift::shown(&self.core.id, taken);
            refuse!("the target {shown} would replace or shadow {taken}, which is already there; move that away first");
        }
        Ok(match (is_own(&one.path) && on_disk.is_some(), same) {
            (false, _) => Fate::Add,
            (true, false) => Fate::Replace,
            (true, true) => Fate::Keep,
        })
    }

    fn steps(&self, one: &Rendered) -> Vec<Step> {
        let mut files = one.files.clone();
        if let Some(content) = files.remove("") {
            return vec![Step::File(one.path.clone(), content)];
        }
        let note = "This folder is a package's. To make it your own code, run `demiurge package adopt`.";
        files.insert(MARKER.into(), format!("{}\n{note}\n", self.package).into_bytes());
        let (Kind::Core, Ok(present)) = (one.recipe.kind, self.home.core_dir(&one.path).read_dir()) else {
            return vec![Step::Folder(one.path.clone(), files)];
        };
        // A child core that is there keeps its data folders, so it is replaced an entry at a time.
        let at = |name: &str| format!("{}/{name}", one.path);
        let stale = present.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut steps: Vec<Step> =
            stale.filter(|name| !DATA_FOLDERS.contains(&&**name)).map(|name| Step::Remove(at(&name))).collect();
        let mut folders = BTreeMap::<String, Files>::new();
        for (name, content) in files {
            match name.split_once('/') {
                Some((top, rest)) => drop(folders.entry(at(top)).or_default().insert(rest.to_owned(), content)),
                None => steps.push(Step::File(at(&name), content)),
            }
        }
        steps.extend(folders.into_iter().map(|(path, files)| Step::Folder(path, files)));
        steps
    }
}
