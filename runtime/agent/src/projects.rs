//! A workspace's instructions and skills as one sender's turn gets them: what they add to the prompt, and to the marks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_grants::flow::Marks;
use demiurge_store::{TrustedFolder, View};
use demiurge_surface::rules::Citation;
use demiurge_surface::{ApprovalPolicy, Core, Fault, Home, LoadedProject, Project, Skill, files};
use demiurge_tools::text::head;
use parking_lot::Mutex;

use crate::cores::skill_index;
use crate::error::Error;
use crate::judge::Judge;
use crate::request::Sender;
use crate::runtime::Runtime;
use crate::writers;

/// They are sent with every request.
const LONGEST_INSTRUCTIONS: usize = 32_000;
const MOST_REMEMBERED: usize = 16;

/// The workspaces that were last read, the latest last.
#[derive(Default)]
pub(crate) struct Projects(Mutex<Vec<(PathBuf, Arc<LoadedProject>)>>);

impl Projects {
    fn get(&self, home: &Home, workspace: &Path) -> Arc<LoadedProject> {
        let known = self.0.lock().iter().find(|(path, _)| path == workspace).map(|(_, loaded)| loaded.clone());
        known.filter(|loaded| loaded.is_current()).unwrap_or_else(|| {
            let loaded = Arc::new(LoadedProject::read(home, workspace));
            let mut all = self.0.lock();
            all.retain(|(path, _)| path != workspace);
            if all.len() == MOST_REMEMBERED {
                all.remove(0);
            }
            all.push((workspace.to_owned(), loaded.clone()));
            loaded
        })
    }
}

/// As much of a workspace's project as a turn may have.
#[derive(Default)]
pub struct OfferedProject {
    pub project: Project,
    pub trust: Option<TrustedFolder>,
    /// Whether a grant or a rule keeps some of it from this sender.
    pub is_restricted: bool,
}

impl Runtime {
    /// What a turn of `core` for `sender` gets of `workspace`, or else of its usual one.
    pub fn project(&self, core: &Arc<Core>, sender: Sender, workspace: Option<&Path>) -> Result<OfferedProject, Error> {
        let mut judge = self.judge_for(core, sender)?;
        judge.workspace = workspace.map_or(judge.workspace, demiurge_surface::real_path);
        self.project_for(&judge)
    }

    /// The rule, of the home or of the policy, that denies the person at the terminal a file of the workspace.
    pub fn rule_against_reading(&self, core: &Arc<Core>, path: &Path) -> Result<Option<Citation>, Error> {
        let (ruling, _) = self.judge_for(core, Sender::local())?.ruling_on_reading(path);
        Ok(ruling.by.filter(|_| ruling.policy == ApprovalPolicy::Deny))
    }

    /// The prompt is no way round the gate, so a file is left out if reading it would be denied. If reading it would
    /// ask, the operator's trust in the folder is the answer.
    pub(crate) fn project_for(&self, judge: &Judge) -> Result<OfferedProject, Error> {
        let (core, mut project) = (&judge.core, self.0.projects.get(self.home(), &judge.workspace).project.clone());
        if project.is_empty() {
            return Ok(OfferedProject { project, ..OfferedProject::default() });
        }
        let trust = self.store().read(|view| view.trusted_folder(&judge.workspace))?;
        let strictest = if trust.is_some() { ApprovalPolicy::Prompt } else { ApprovalPolicy::Guarded };
        let is_open = |path: &Path| core.packaged.is_none() && judge.reading(path) <= strictest;
        let mut is_restricted = project.instructions.take_if(|file| !is_open(&file.path)).is_some();
        project.skills.retain(|skill| core.skill(&skill.id).or(core.skill(&skill.name)).is_none());
        project.skills.retain_mut(|skill| {
            skill.files.retain(|file| is_open(Path::new(&file.path)));
            skill.linked_files.retain(|name| skill.files.iter().any(|file| file.name == *name));
            let is_kept = is_open(Path::new(&skill.path));
            is_restricted |= !is_kept;
            is_kept
        });
        if let Some(file) = project.instructions.as_ref().filter(|file| is_too_long(&file.text)) {
            let message = format!("the prompt holds only its first {LONGEST_INSTRUCTIONS} characters");
            project.problems.push(Fault::new(&file.path, message).hint("move its bulk to skills, or to other files"));
        }
        Ok(OfferedProject { project, trust, is_restricted })
    }
}

fn is_too_long(text: &str) -> bool {
    head(text, LONGEST_INSTRUCTIONS).len() < text.len()
}

impl OfferedProject {
    /// Its part of the system message.
    pub(crate) fn prompt(&self) -> String {
        let Project { instructions, skills, .. } = &self.project;
        let mut text = String::new();
        if let Some(file) = instructions {
            let (name, shown) = (&file.name, head(&file.text, LONGEST_INSTRUCTIONS).trim());
            text = format!(
                "## The workspace's {name}\n\nIt says how work is done in this folder. Follow it there, unless the user \
                 or the instructions above say otherwise.\n\n{shown}"
            );
            if is_too_long(&file.text) {
                text += &format!("\n\n[{name} goes on: read it with read_file and offset={LONGEST_INSTRUCTIONS}.]");
            }
        }
        text + &skill_index("The workspace's skills", skills)
    }

    /// What it brings to a session. In a trusted folder, that is the marks of whatever the model has written there
    /// since, or one session could pass what it has read to the next as the operator's word.
    pub(crate) fn marks(&self, view: &View<'_>) -> demiurge_store::Result<Marks> {
        let Project { instructions, skills, .. } = &self.project;
        let Some(trust) = &self.trust else {
            let what = || format!("{} of a folder that is not trusted (`demiurge trust`)", self.project.in_words());
            return Ok(if self.project.is_empty() { Marks::default() } else { Marks::untrusted(&what()) });
        };
        let instructions = instructions.iter().map(|file| (file.name.clone(), &file.text));
        let skills = skills.iter().map(|skill| (format!("the skill {}", skill.name), &skill.content));
        instructions.chain(skills).try_fold(Marks::default(), |marks, (what, text)| {
            let written = writers::marks(view, &writers_scope(trust), &writers::digest(text), &what)?;
            Ok(marks.with(&written.unwrap_or_default()))
        })
    }

    /// The digest by which a later turn would find the writer of this file, if it is or could become a part of the
    /// project. The marks of a skill's other files are kept with its instructions.
    pub(crate) fn digest_of_edit(&self, workspace: &Path, path: &Path, text: &str) -> Option<String> {
        let inside = path.strip_prefix(workspace).ok()?;
        let holds = |skill: &&Skill| {
            path != Path::new(&skill.path) && skill.folder.as_ref().is_some_and(|folder| path.starts_with(folder))
        };
        // A link may lead from the project to any file, and does so to Markdown.
        let is_markdown = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"));
        let is_linked = self.project.instructions.as_ref().is_some_and(|file| file.path == path);
        match self.project.skills.iter().find(holds) {
            Some(skill) => Some(writers::digest(&skill.content)),
            None => {
                (is_markdown || is_linked || Project::may_hold(inside)).then(|| writers::digest(&files::plain(text)))
            }
        }
    }
}

/// Trusting a folder again vouches for all that it then holds, so each trust has its own record of writers.
pub(crate) fn writers_scope(trust: &TrustedFolder) -> String {
    format!("{} {}", trust.path.display(), trust.since)
}
