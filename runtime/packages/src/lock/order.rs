//! Where the packages' slots stand in their pipelines. A guard that has been moved or taken out guards nothing, so a
//! lock holds that too. The operator's own slots are there only as neighbours.

use std::collections::{BTreeMap, BTreeSet};

use demiurge_grants::{Lane, Phase};
use demiurge_surface::consent::PackageRecord;
use demiurge_surface::edit::{self, Place};
use demiurge_surface::manifest::PipelinesManifest;
use demiurge_surface::{Home, files, yaml};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::uninstall::pipelines_of;

/// By the path of a `pipelines.yaml` under `agents/`, the slots in each `PHASE.LANE` of a phase that a package is in.
#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub(super) struct Order(BTreeMap<String, BTreeMap<String, Vec<String>>>);

/// A `pipelines.yaml` in which a package's slot is out of place.
pub(super) struct Disorder {
    pub file: String,
    /// What is wrong, in words.
    pub lines: Vec<String>,
    /// The file's text with that put right.
    pub mended: String,
}

/// The ids of the slots of `records`, by their `pipelines.yaml` and their phase.
fn packaged<'a>(records: &[&'a PackageRecord]) -> BTreeMap<String, BTreeMap<Phase, BTreeSet<&'a str>>> {
    let mut found = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for one in records.iter().flat_map(|record| &record.components) {
        if let (Some(file), Some(phase)) = (pipelines_of(one), one.kind.phase()) {
            found.entry(file).or_default().entry(phase).or_default().extend(one.path.rsplit('/').next());
        }
    }
    found
}

impl Order {
    pub fn of(home: &Home, records: &[&PackageRecord]) -> Result<Self> {
        let mut order = Self::default();
        for (file, phases) in packaged(records) {
            let pipelines: PipelinesManifest = yaml::read(&home.agents_dir().join(&file))?;
            let lanes = phases.keys().flat_map(|&phase| Lane::ALL.iter().map(move |&lane| (phase, lane)));
            let lanes = lanes.map(|(phase, lane)| (format!("{phase}.{lane}"), pipelines.ids(phase, lane).to_vec()));
            order.0.insert(file, lanes.filter(|(_, ids)| !ids.is_empty()).collect());
        }
        Ok(order)
    }

    /// Where `home` has the slots of `records` otherwise than this.
    pub fn compare(&self, home: &Home, records: &[&PackageRecord]) -> Result<Vec<Disorder>> {
        let mut found = Vec::new();
        for (file, phases) in packaged(records) {
            let path = home.agents_dir().join(&file);
            let (mut text, mut lines) = (files::read_exact(&path)?, Vec::new());
            let pipelines: PipelinesManifest = yaml::parse(&path, &text)?;
            for (phase, ids) in phases {
                let mut lanes = Vec::new();
                for &lane in Lane::ALL {
                    let locked = self.0.get(&file).and_then(|lanes| lanes.get(&format!("{phase}.{lane}")));
                    let (own, locked) = (pipelines.ids(phase, lane), locked.map_or(&[][..], Vec::as_slice));
                    let known: Vec<String> =
                        own.iter().filter(|id| locked.contains(id) || ids.contains(id.as_str())).cloned().collect();
                    if arranged(&known, locked, &ids) != known {
                        let (own_ids, locked_ids) = (own.join(", "), locked.join(", "));
                        lines.push(format!(
                            "agents/{file}: `{phase}.{lane}` is [{own_ids}], and the lock has [{locked_ids}]"
                        ));
                        lanes.push((lane, arranged(own, locked, &ids)));
                    }
                }
                // A slot must leave one lane before it can enter the other.
                let leaving = lanes.iter().flat_map(|(lane, _)| pipelines.ids(phase, *lane));
                for id in leaving.filter(|id| ids.contains(id.as_str())) {
                    text = edit::remove_slot(&path, &text, phase, id)?;
                }
                for (lane, wanted) in &lanes {
                    for (index, id) in wanted.iter().enumerate().rev().filter(|(_, id)| ids.contains(id.as_str())) {
                        let place = wanted.get(index + 1).map_or(Place::Last, |next| Place::Before(next));
                        text = edit::insert_slot(&path, &text, phase, *lane, id, place)?;
                    }
                }
            }
            found.extend((!lines.is_empty()).then_some(Disorder { file, lines, mended: text }));
        }
        Ok(found)
    }
}

/// The lane `own`, with each of the `packaged` slots just before the first one that follows it in `locked`.
fn arranged(own: &[String], locked: &[String], packaged: &BTreeSet<&str>) -> Vec<String> {
    let mut lane: Vec<String> = own.iter().filter(|id| !packaged.contains(id.as_str())).cloned().collect();
    for (index, id) in locked.iter().enumerate().rev().filter(|(_, id)| packaged.contains(id.as_str())) {
        let next = locked[index + 1..].iter().find_map(|next| lane.iter().position(|id| id == next));
        lane.insert(next.unwrap_or(lane.len()), id.clone());
    }
    lane
}
