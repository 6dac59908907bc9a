//! Keeps a core's `packages.yaml`, which tells people and other tools where its packages came from.

use demiurge_surface::consent::{
    Kind, PROVENANCE_FILE, PackageRecord, Provenance, ProvenanceComponent, ProvenanceEntry, hash_bytes,
};
use demiurge_surface::{Home, edit, files};
use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::operation::Step;
use crate::render::Rendered;
use crate::{Recipe, Repository};

const HEADING: &str =
    "# Written by `demiurge package`. Editing it grants nothing: consent is kept outside agents/.\nschema_version: 1\n";

fn notes(value: Value) -> Map<String, Value> {
    let entries = value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    entries.map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub(crate) fn entry(
    record: &PackageRecord,
    recipe: &Recipe,
    repository: &Repository,
    rendered: &[Rendered],
) -> ProvenanceEntry {
    let component = |one: &Rendered| {
        let kind = one.recipe.kind;
        let target = one.path.split_once('/').map(|(_, inside)| inside.to_owned());
        let slot_id = one.path.rsplit('/').next().filter(|_| kind.is_slot());
        let hash = hash_bytes(json!(one.record().files).to_string().as_bytes());
        ProvenanceComponent {
            kind,
            component_id: one.recipe.id.clone(),
            target,
            target_core_id: (kind == Kind::Core).then(|| one.path.clone()),
            notes: notes(json!({
                "source": one.recipe.source_path(), "slot_id": slot_id, "pipeline": one.recipe.pipeline, "installed_hash": hash,
            })),
        }
    };
    let redacted = record.secrets.iter().map(|secret| (secret.option.clone(), "<redacted>".into()));
    ProvenanceEntry {
        package_id: record.package.id.clone(),
        repository_alias: record.package.repository.clone(),
        components: rendered.iter().map(component).collect(),
        options: record.options.clone().into_iter().chain(redacted).collect(),
        notes: notes(json!({
            "repository_id": repository.manifest.id,
            "repository_type": repository.settings.kind,
            "repository_ref": repository.settings.git_ref,
            "repository_commit": record.source.as_ref().and_then(|source| source.commit.as_ref()),
            "tags": recipe.tags,
            // An upgrade may change nothing else in the core, and must still differ from the revision before it.
            "installed_at": format!("{:.3}", jiff::Timestamp::now()),
        })),
    }
}

/// The step that gives the package `id` this entry, or none. The file goes when its last entry does.
pub(crate) fn update(home: &Home, core: &str, id: &str, entry: Option<ProvenanceEntry>) -> Result<Step> {
    let (inside, path) = (format!("{core}/{PROVENANCE_FILE}"), home.core_dir(core).join(PROVENANCE_FILE));
    let mut installed = Provenance::read(&home.core_dir(core))?.installed;
    let place = installed.iter().position(|other| other.package_id == id).unwrap_or(installed.len());
    installed.retain(|other| other.package_id != id);
    installed.splice(place..place, entry);
    if installed.is_empty() {
        return Ok(Step::Remove(inside));
    }
    let text = if path.exists() { files::read_exact(&path)? } else { String::new() };
    let text = if text.trim().is_empty() { HEADING } else { &text };
    Ok(Step::File(inside, edit::set(&path, text, &["installed"], &installed)?.into_bytes()))
}
