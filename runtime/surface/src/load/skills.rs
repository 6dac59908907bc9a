//! Finds the skills: each `NAME.md` in the skills folder, and each `SKILL.md` at any depth below it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use walkdir::WalkDir;

use super::Loading;
use crate::{Fault, Skill, names};

impl Loading<'_> {
    pub(super) fn read_skills(&mut self) {
        let root = self.core.roots.skills.clone();
        for name in self.list(&root) {
            let path = names::join(&root, &name);
            let place = self.core.root.join(&path);
            if let Some((id, _)) =
                name.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("md") && place.is_file())
            {
                let skill = self.read_skill(id, "general", path);
                self.core.skills.extend(skill);
            } else if place.is_dir() {
                let admitted = self.admit(&path);
                for file in self.keep(admitted).map(|real| files_below(&real)).unwrap_or_default() {
                    self.read_folder_skill(&root, &names::join(&name, &file));
                }
            }
        }
        self.core.skills.sort_by(|a, b| a.id.cmp(&b.id));
        let mut taken = HashMap::new();
        for skill in &self.core.skills {
            for name in BTreeSet::from([&skill.id, &skill.name]) {
                if let Some(first) = taken.insert(name, &skill.path) {
                    let fault = Fault::new(
                        self.core.root.join(&skill.path),
                        format!("the skill name `{name}` is taken by {first}"),
                    );
                    self.faults.push(fault.hint("rename one of the two"));
                }
            }
        }
    }

    /// `file` is a path from the skills folder. It is passed over unless it is a `SKILL.md`.
    fn read_folder_skill(&mut self, root: &str, file: &str) {
        let Some((folder, _)) = file.rsplit_once('/').filter(|(_, name)| name.eq_ignore_ascii_case("SKILL.md")) else {
            return;
        };
        let (category, id) = folder.rsplit_once('/').unwrap_or(("general", folder));
        let Some(mut skill) = self.read_skill(id, category, names::join(root, file)) else { return };
        let folder = names::join(root, folder);
        for linked in Skill::LINKED_FOLDERS {
            let place = self.core.root.join(&folder).join(linked);
            if !place.is_symlink() {
                skill.linked_files.extend(files_below(&place).iter().map(|file| names::join(linked, file)));
            }
        }
        skill.folder = Some(folder);
        self.core.skills.push(skill);
    }

    fn read_skill(&mut self, id: &str, category: &str, path: String) -> Option<Skill> {
        let text = self.read_text(&path);
        let text = self.keep(text)?;
        let mut skill = self.keep(Skill::in_category(id, category, &self.core.root.join(&path), &text))?;
        skill.path = path;
        Some(skill)
    }
}

/// The visible files below a folder, in order, without following links.
fn files_below(folder: &Path) -> Vec<String> {
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let visible = walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).flatten();
    let files = visible.filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.replace('\\', "/"))).collect()
}
