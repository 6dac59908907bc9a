//! Finds the skills: each `NAME.md` in the skills folder, and each `SKILL.md` at any depth below it.

use std::collections::HashMap;
use std::path::Path;

use demiurge_grants::is_sensitive_name;
use walkdir::{DirEntry, WalkDir};

use super::Loading;
use crate::consent::MARKER;
use crate::{Fault, Skill, SkillFile, names};

/// Hidden folders are passed over, but for these, in which public collections keep their skills.
const HIDDEN_CATEGORIES: [&str; 3] = [".curated", ".experimental", ".system"];

impl Loading<'_> {
    /// A skill that does not load stops only itself, so its faults are the core's problems.
    pub(super) fn read_skills(&mut self) {
        let others = std::mem::take(&mut self.faults);
        self.find_skills();
        self.settle_skill_names();
        let own = std::mem::replace(&mut self.faults, others).into_iter();
        let left_out = |fault: Fault| Fault { message: format!("this skill is left out: {}", fault.message), ..fault };
        self.core.problems.extend(own.map(left_out));
    }

    fn find_skills(&mut self) {
        let root = self.core.roots.skills.clone();
        for name in self.list(&root).into_iter().chain(HIDDEN_CATEGORIES.map(String::from)) {
            let path = names::join(&root, &name);
            let place = self.core.root.join(&path);
            if let Some((id, _)) =
                name.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("md") && place.is_file())
            {
                let skill = self.read_skill(id, "general", path);
                self.core.skills.extend(skill);
            } else if place.is_dir() {
                let admitted = self.admit(&path);
                let Some(real) = self.keep(admitted) else { continue };
                for (file, _) in files_below(&real, |name| name.starts_with('.') && !HIDDEN_CATEGORIES.contains(&name))
                {
                    self.read_folder_skill(&root, &names::join(&name, &file));
                }
            } else if place.is_symlink() && !place.exists() {
                self.faults
                    .push(Fault::new(place, "this is a link that leads nowhere").hint("put a copy in its place"));
            }
        }
    }

    /// Of two skills with one name the first keeps it, and the operator's come before any package's.
    fn settle_skill_names(&mut self) {
        let mut found = std::mem::take(&mut self.core.skills);
        let is_packaged = |skill: &Skill| self.consent.owner(skill.folder.as_ref().unwrap_or(&skill.path)).is_some();
        found.sort_by_cached_key(|skill| (is_packaged(skill), skill.id.clone()));
        let mut taken = HashMap::<String, usize>::new();
        for skill in found {
            let holder = [&skill.id, &skill.name].into_iter().find_map(|name| Some((name, *taken.get(name)?)));
            let Some((name, index)) = holder else {
                taken.extend([&skill.id, &skill.name].map(|name| (name.clone(), self.core.skills.len())));
                self.core.skills.push(skill);
                continue;
            };
            let fault = |at: &Skill, by: &Skill| {
                Fault::new(self.core.root.join(&at.path), format!("the name `{name}` is taken by {}", by.path))
                    .hint("rename one of the two")
            };
            let first = &self.core.skills[index];
            self.faults.push(fault(&skill, first));
            // An install is refused for a problem in its own files, so one package cannot displace another's skill.
            self.core.problems.extend(is_packaged(first).then(|| fault(first, &skill)));
        }
        self.core.skills.sort_by(|a, b| a.id.cmp(&b.id));
    }

    /// `file` is a path from the skills folder. It is passed over unless it is a `SKILL.md`.
    fn read_folder_skill(&mut self, root: &str, file: &str) {
        let Some((folder, own_name)) = file.rsplit_once('/').filter(|(_, name)| name.eq_ignore_ascii_case("SKILL.md"))
        else {
            return;
        };
        let (category, id) = folder.rsplit_once('/').unwrap_or(("general", folder));
        let Some(mut skill) = self.read_skill(id, category.trim_start_matches('.'), names::join(root, file)) else {
            return;
        };
        let folder = names::join(root, folder);
        skill.files = self.skill_files(root, &folder);
        skill.linked_files = skill.files.iter().map(|file| file.name.clone()).filter(|name| name != own_name).collect();
        skill.folder = Some(folder);
        self.core.skills.push(skill);
    }

    /// The files of a skill that the model and its commands may read.
    fn skill_files(&mut self, root: &str, folder: &str) -> Vec<SkillFile> {
        let (Ok(real_root), Ok(real)) = (self.follow(root), self.follow(folder)) else { return Vec::new() };
        let mut warn = |path: &str, message: &str| {
            self.core.warnings.push(Fault::new(self.core.root.join(path), message).hint("put a copy in its place"));
        };
        if real == real_root || !Path::new(&real).starts_with(&real_root) {
            warn(folder, "this link leads out of the skills folder, so only the skill's instructions can be read");
            return Vec::new();
        }
        // An install writes the package's options here, and the Python Demiurge wrote its secrets here as they are.
        let settings = self.consent.owner(folder).map(|_| "config.yaml");
        let base = self.core.root.join(&real);
        let found = files_below(&base, |name| name == MARKER || is_sensitive_name(name));
        let mut files: Vec<SkillFile> = Vec::new();
        let mut links = Vec::new();
        for (name, entry) in found.into_iter().filter(|(name, _)| Some(name.as_str()) != settings) {
            if entry.path_is_symlink() {
                links.push((name, entry.path().canonicalize().unwrap_or_default()));
            } else {
                files.push(SkillFile { path: names::join(&real, &name), name });
            }
        }
        let by_place: HashMap<_, _> = files.iter().map(|file| (base.join(&file.name), file.path.clone())).collect();
        for (name, target) in links {
            match by_place.get(&target) {
                Some(path) => files.push(SkillFile { name, path: path.clone() }),
                None => {
                    warn(&names::join(folder, &name), "this link leads to no file of its skill, and is not followed")
                }
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        files
    }

    fn read_skill(&mut self, id: &str, category: &str, path: String) -> Option<Skill> {
        let text = self.read_text(&path);
        let text = self.keep(text)?;
        let mut skill = self.keep(Skill::in_category(id, category, &self.core.root.join(&path), &text))?;
        skill.path = path;
        Some(skill)
    }
}

/// The files and links below a folder, in order, by their paths from it. No link is followed.
fn files_below(folder: &Path, skip: impl Fn(&str) -> bool) -> Vec<(String, DirEntry)> {
    let is_wanted =
        |entry: &DirEntry| entry.file_name().to_str().is_some_and(|name| name != "__pycache__" && !skip(name));
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_wanted).flatten();
    let files = walk.filter(|entry| entry.file_type().is_file() || entry.file_type().is_symlink());
    files.filter_map(|entry| Some((entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned(), entry))).collect()
}
