//! `cases.yaml`: what a slot or tool is given, and what is expected of it.

use std::collections::HashSet;
use std::path::{Component, Path};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use demiurge_ctx::Given;
use demiurge_grants::Folder;
use demiurge_surface::yaml::Document;
use demiurge_surface::{Fault, Faults};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::pattern;
use crate::record::Field;

/// The name of the file, in the folder of the slot or tool that it tests.
pub const CASES_FILE: &str = "cases.yaml";
const SCHEMA_VERSION: u32 = 1;

/// The test cases of one slot or tool.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    /// Always 1.
    #[serde(default)]
    pub schema_version: Option<u32>,
    pub cases: Vec<Case>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// The behaviour that the case shows.
    pub name: String,
    #[serde(default)]
    pub given: Given,
    /// Patterns for what happens. Only the fields named are checked, and `status`, which is `ok` unless it is named.
    #[serde(default)]
    pub expect: IndexMap<Field, Value>,
}

impl Cases {
    pub fn read(path: &Path) -> Result<Self, Faults> {
        let document = Document::read(path)?;
        let file: Self = document.value()?;
        let mut faults = Vec::new();
        if let Some(version) = file.schema_version.filter(|&version| version != SCHEMA_VERSION) {
            let message = format!("this Demiurge reads `schema_version: {SCHEMA_VERSION}`, not {version}");
            faults.push(document.fault(&["schema_version"], message));
        }
        let mut names = HashSet::new();
        for case in &file.cases {
            let repeated = (!names.insert(&case.name)).then(|| "another case has the same name".to_owned());
            let patterns = case.expect.values().filter_map(|expected| pattern::check(expected).err());
            let causes = repeated.into_iter().chain(faults_of(&case.given)).chain(patterns);
            faults.extend(causes.map(|cause| Fault::new(path, format!("in the case `{}`: {cause}", case.name))));
        }
        if faults.is_empty() { Ok(file) } else { Err(Faults(faults)) }
    }
}

pub(crate) fn faults_of(given: &Given) -> Vec<String> {
    let paths = || given.turn.files.keys().chain(given.turn.binary_files.keys());
    let files = paths().filter_map(|path| Some(format!("the file `{path}`: {}", place(path).err()?)));
    let binary = given.turn.binary_files.iter().filter_map(|(path, text)| match decode(text) {
        Ok(_) if given.turn.files.contains_key(path) => Some(format!("the file `{path}` is given twice")),
        decoded => Some(format!("the file `{path}`: {}", decoded.err()?)),
    });
    let absent = given.turn.attachments.iter().filter(|name| !paths().any(|path| *path == format!("session/{name}")));
    let absent =
        absent.map(|name| format!("the attachment `{name}` needs `session/{name}` under `files` or `binary_files`"));
    let both = given.http.http.iter().filter(|exchange| exchange.json.is_some() && !exchange.body.is_empty());
    let both = both.map(|exchange| format!("the answer for {} has both `body` and `json`", exchange.url));
    files.chain(binary).chain(absent).chain(both).collect()
}

/// The bytes of a binary file. The `base64` program breaks its output into lines.
pub(crate) fn decode(text: &str) -> Result<Vec<u8>, String> {
    let joined: String = text.split_whitespace().collect();
    BASE64_STANDARD.decode(joined).map_err(|error| format!("it is not Base64: {error}"))
}

/// The root that a given file lies in, and its path below that. A package writes its own cases, so the path must not
/// lead out of the scratch folder, nor into the copy of the core's code.
pub(crate) fn place(path: &str) -> Result<(demiurge_grants::Root, &Path), String> {
    let (root, below) = path.split_once('/').ok_or("write it like `workspace/notes.txt`")?;
    let plain = !below.is_empty() && Path::new(below).components().all(|part| matches!(part, Component::Normal(_)));
    if !plain {
        return Err("name it by a plain path, without `..`".into());
    }
    let root = Folder::parse(root)?.root();
    let in_data = below.split_once('/').is_some_and(|(folder, _)| demiurge_grants::DATA_FOLDERS.contains(&folder));
    if root == demiurge_grants::Root::Core && !in_data {
        return Err("of a core, only files in core/context, core/memory and core/data can be given".into());
    }
    Ok((root, Path::new(below)))
}
