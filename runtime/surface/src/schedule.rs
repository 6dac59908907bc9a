//! A loaded schedule, checked against its core's slots and channels.

use std::collections::HashSet;
use std::path::Path;

use demiurge_grants::Phase;

use crate::manifest::{ScheduleDelivery, ScheduleManifest};
use crate::yaml::Document;
use crate::{Core, Cron, Fault, Faults, Trust};

#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    /// The name of its file, without the extension.
    pub id: String,
    /// Its file, from the core's folder.
    pub path: String,
    pub manifest: ScheduleManifest,
    pub cron: Cron,
    /// Where its runs deliver. A local schedule has none.
    pub target: Option<ScheduleTarget>,
    /// The tools that the operator approved for it, under `approval.schedules` in `agent.yaml`.
    pub approved_tools: Vec<String>,
    pub trust: Trust,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScheduleTarget {
    /// A name under `channels`.
    pub channel: String,
    /// The place on that channel; on Telegram, the chat's id in decimal.
    pub target: String,
}

impl Schedule {
    /// Parses and checks `text` as the schedule of `core` in the file at `path`, from the core's folder.
    pub fn parse(core: &Core, path: &str, text: &str) -> Result<Self, Faults> {
        let (document, mut faults) = (Document::parse(core.root.join(path), text)?, Vec::new());
        let Some(mut manifest) = document.salvage::<ScheduleManifest>(&mut faults) else { return Err(Faults(faults)) };
        for fault in faults.iter_mut().filter(|fault| fault.is_in(&["timezone"])) {
            fault.hint = Some("schedules run in the runtime's zone, which is `runtime.timezone` in config.yaml".into());
        }
        manifest.prompt = manifest.prompt.trim().to_owned();
        if manifest.prompt.is_empty() {
            faults.push(document.fault(&["prompt"], "a schedule needs a `prompt`"));
        }
        let cron = match manifest.schedule.trim() {
            "" => Err("a schedule needs a `schedule`, such as \"0 9 * * *\"".to_owned()),
            written => written.parse::<Cron>().map_err(|error| error.to_string()),
        };
        let cron = cron.map_err(|cause| faults.push(document.fault(&["schedule"], cause)));
        check_modules(core, &document, Phase::Input, &manifest.modules.input, &mut faults);
        check_modules(core, &document, Phase::Output, &manifest.modules.output, &mut faults);
        let target = target(core, &document, &manifest.delivery).map_err(|fault| faults.push(fault));
        let (Ok(cron), Ok(target), true) = (cron, target, faults.is_empty()) else { return Err(Faults(faults)) };
        let id = Path::new(path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let approved_tools = core.manifest.approval.schedules.get(&id).cloned().unwrap_or_default();
        Ok(Self { id, path: path.to_owned(), manifest, cron, target, approved_tools, trust: Trust::default() })
    }
}

fn check_modules(core: &Core, document: &Document, phase: Phase, ids: &[String], faults: &mut Vec<Fault>) {
    if ids.is_empty() {
        faults.push(document.fault(&["modules", phase.as_str()], format!("`modules.{phase}` needs at least one slot")));
    }
    let mut seen = HashSet::new();
    let faulty = ids.iter().filter_map(|id| {
        let at = ["modules", phase.as_str(), id];
        if !seen.insert(id) {
            return Some(document.fault(&at, format!("`{id}` is listed twice in `modules.{phase}`")));
        }
        core.slot(phase, id).is_none().then(|| core.unknown_slot(document, &at, phase, id)).flatten()
    });
    faults.extend(faulty.take(crate::yaml::MOST_FAULTS));
}

fn target(core: &Core, document: &Document, delivery: &ScheduleDelivery) -> Result<Option<ScheduleTarget>, Fault> {
    let fold = |name: &str| name.trim().to_lowercase().replace('-', "_");
    let mode = fold(&delivery.mode);
    if ["", "local"].contains(&mode.as_str()) {
        return Ok(None);
    }
    let field = if mode == "telegram" { "chat_id" } else { "target" };
    let Some(target) = delivery.chat_id.map(|id| id.to_string()).or_else(|| delivery.target.clone()) else {
        return Err(document.fault(&["delivery", "mode"], format!("delivery to `{mode}` needs a `{field}`")));
    };
    let channel = delivery.channel.as_deref().map_or(mode, fold);
    match core.manifest.channels.check_target(&channel, &target) {
        Ok(()) => Ok(Some(ScheduleTarget { channel, target })),
        Err(cause) => Err(document.fault(&["delivery", field], cause)),
    }
}
