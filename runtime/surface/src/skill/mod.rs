//! A skill: instructions in Markdown that enter the prompt on demand.

mod front_matter;

use std::path::Path;

use self::front_matter::FrontMatter;
use crate::{Faults, Trust, files};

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
    /// The files in its folder that the model and its commands may read.
    pub files: Vec<SkillFile>,
    /// The names of those files, but for its `SKILL.md`.
    pub linked_files: Vec<String>,
    /// The whole file.
    pub content: String,
    pub trust: Trust,
    body_start: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SkillFile {
    /// From the skill's folder.
    pub name: String,
    /// Where it really lies, from the core's folder, with no link on the way.
    pub path: String,
}

impl Skill {
    /// The folders in which a skill usually keeps its other files.
    pub const LINKED_FOLDERS: [&str; 4] = ["references", "templates", "scripts", "assets"];

    /// Parses the text of the skill `id`. What depends on its place in a core is left for the loader.
    pub fn parse(id: &str, path: &Path, text: &str) -> Result<Self, Faults> {
        Self::in_category(id, "general", path, text)
    }

    pub(crate) fn in_category(id: &str, category: &str, path: &Path, text: &str) -> Result<Self, Faults> {
        let content = files::plain(text);
        let (front, body_start) = FrontMatter::read(path, &content)?;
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
            files: Vec::new(),
            linked_files: Vec::new(),
            content,
            trust: Trust::default(),
            body_start,
        })
    }

    /// Whether this is its id or its name.
    pub fn is_named(&self, name: &str) -> bool {
        self.id == name.trim() || self.name == name.trim()
    }

    /// The instructions, without the front matter.
    pub fn body(&self) -> &str {
        self.content.get(self.body_start..).unwrap_or_default().trim()
    }
}
