//! Reads `pipelines.yaml`, and finds the slot that each id names.

use std::collections::HashSet;

use demiurge_grants::{Lane, Name, Phase};

use super::Loading;
use crate::Fault;
use crate::manifest::PipelinesManifest;
use crate::yaml::{Document, MOST_FAULTS};

impl Loading<'_> {
    pub(super) fn read_pipelines(&mut self) {
        let path = self.core.roots.pipelines();
        let file = self.core.root.join(&path);
        if !file.exists() {
            let fault = Fault::new(file, "this file is required, and is missing");
            return self.faults.push(fault.hint("it holds `schema_version: 1` and the order of each phase's slots"));
        }
        let document = self.admit(&path).and_then(|file| Document::read(&file));
        let Some(document) = self.keep(document) else { return };
        let mut faults = Vec::new();
        let manifest = document.salvage::<PipelinesManifest>(&mut faults);
        if let Some(manifest) = manifest {
            if !document.has("schema_version") {
                faults
                    .push(document.fault(&[], "`schema_version` is required").hint("add the line `schema_version: 1`"));
            }
            for &phase in Phase::ALL {
                self.fill_pipeline(&document, &manifest, phase, &mut faults);
            }
            self.core.warnings.extend(manifest.silence().map(|warning| document.fault(&["output"], warning)));
        }
        self.faults.extend(faults);
    }

    fn fill_pipeline(
        &mut self,
        document: &Document,
        manifest: &PipelinesManifest,
        phase: Phase,
        faults: &mut Vec<Fault>,
    ) {
        let mut seen = HashSet::new();
        for &lane in Lane::ALL {
            let Some(ids) = manifest.listed(phase, lane) else { continue };
            if let Some(rule) = phase.refuses(lane) {
                let message = format!("{phase}: unknown field `{lane}`");
                faults.push(document.fault(&[phase.as_str(), lane.as_str()], message).hint(rule));
                continue;
            }
            for id in ids {
                let at = [phase.as_str(), lane.as_str(), id];
                if faults.len() >= MOST_FAULTS {
                    return;
                } else if !seen.insert(id) {
                    faults.push(document.fault(&at, format!("`{id}` is listed twice in the {phase} pipeline")));
                } else if let Some(slot) = self.core.slot(phase, id).cloned() {
                    // The reply would go out as the model wrote it, while the operator took it for redacted.
                    if (phase, lane) == (Phase::Output, Lane::Parallel) && slot.grants().holds(Name::OutputRewrite) {
                        let message = "this slot holds `output.rewrite`, which it cannot use in the parallel lane";
                        let fault = Fault::new(self.core.root.join(slot.manifest_path()), message);
                        self.core.problems.push(fault.hint("put it in the `serial` group of the output pipeline"));
                    }
                    let pipeline = &mut self.core.pipelines[phase as usize];
                    if lane == Lane::Serial { &mut pipeline.serial } else { &mut pipeline.parallel }.push(slot);
                } else {
                    faults.extend(self.core.unknown_slot(document, &at, phase, id));
                }
            }
        }
    }
}
