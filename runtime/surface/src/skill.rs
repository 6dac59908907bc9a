//! A skill: instructions in Markdown that enter the prompt on demand.

use std::path::Path;

use serde::Deserialize;

use crate::{Faults, files, yaml};

#[derive(Debug, Clone, PartialEq)]
pub struct Skill {
    /// The name of its folder, or of its file without `.md`.
    pub id: String,
    /// The `name` in its front matter, else its id. Either finds it.
    pub name: String,
    /// The `description` in its front matter, else its first line.
    pub description: String,
    /// The `category` in its front matter, else the folders above it, else `general`.
    pub category: String,
    /// Its Markdown file, from the core's folder.
    pub path: String,
    /// The folder that holds its `SKILL.md`, from the core's folder. A single-file skill has none.
    pub folder: Option<String>,
    /// The files in its `references`, `templates`, `scripts` and `assets` folders, from its own folder.
    pub linked_files: Vec<String>,
    /// The whole file.
    pub content: String,
    body_start: usize,
}

/// Other fields are allowed, since skills are shared between many programs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: String,
    description: String,
    category: String,
}

impl Skill {
    /// The folders of a skill whose files are listed with it.
    pub const LINKED_FOLDERS: [&str; 4] = ["references", "templates", "scripts", "assets"];

    /// Parses the text of the skill `id`. What depends on its place in a core is left for the loader.
    pub fn parse(id: &str, path: &Path, text: &str) -> Result<Self, Faults> {
        Self::in_category(id, "general", path, text)
    }

    pub(crate) fn in_category(id: &str, category: &str, path: &Path, text: &str) -> Result<Self, Faults> {
        let content = files::plain(text);
        let (front_end, body_start) = front_matter(&content).unwrap_or((0, 0));
        let front: FrontMatter = yaml::parse(path, &content[..front_end])?;
        let lines = content[body_start..].lines().map(|line| line.trim().trim_start_matches('#').trim());
        let first_line = lines.into_iter().find(|line| !matches!(*line, "" | "---")).unwrap_or_default();
        let or = |set: &str, default: &str| if set.trim().is_empty() { default } else { set.trim() }.to_owned();
        Ok(Self {
            id: id.to_owned(),
            name: or(&front.name, id),
            description: or(&front.description, first_line),
            category: or(&front.category, category),
            path: path.display().to_string(),
            folder: None,
            linked_files: Vec::new(),
            content,
            body_start,
        })
    }

    /// The instructions, without the front matter.
    pub fn body(&self) -> &str {
        self.content.get(self.body_start..).unwrap_or_default().trim()
    }
}

/// Where the front matter ends and the body starts. Its first `---` is kept, so that its lines are the file's.
fn front_matter(content: &str) -> Option<(usize, usize)> {
    let mut lines = content.split_inclusive('\n');
    let mut end = lines.next().filter(|first| first.trim_end() == "---")?.len();
    for line in lines {
        if line.trim_end() == "---" {
            return Some((end, end + line.len()));
        }
        end += line.len();
    }
    None
}
