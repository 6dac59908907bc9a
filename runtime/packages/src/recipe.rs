//! A recipe, `packages/<id>.yaml`: a package's options, and the components that it puts in a core.

use std::collections::HashSet;
use std::path::Path;

use demiurge_grants::Lane;
use demiurge_surface::consent::Kind;
use demiurge_surface::manifest::{JsonObject, SchemaVersion};
use demiurge_surface::yaml::Document;
use demiurge_surface::{Fault, Faults, ID_RULE, is_valid_id};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::options::{PackageOption, references};
use crate::source::{is_plain_path, sha256};
use crate::text::inert;
use crate::wheels::dependency_fault;

/// The most components or options of a recipe, values of a config, and grants of a manifest.
pub(crate) const MOST_ENTRIES: usize = 256;

/// A package's recipe.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub schema_version: SchemaVersion,
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub tags: Vec<String>,
    /// The Python libraries that its code imports, as requirements. They are installed for this package alone.
    #[serde(default)]
    pub dependencies: Vec<String>,
    /// Python distributions that the operator must add by hand.
    #[serde(default)]
    pub manual_dependencies: Vec<String>,
    #[serde(default)]
    pub options: Vec<PackageOption>,
    /// The author's own summary, which has no effect: grants come from each component's manifest.
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// The tokens that its slots and tools may use in a day through `ctx.model`. The preview shows the figure.
    #[serde(default)]
    pub daily_tokens: Option<u64>,
    pub components: Vec<RecipeComponent>,
    /// The hash of the text that it was read from.
    #[serde(skip)]
    pub sha256: String,
}

/// One folder or file that a package installs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecipeComponent {
    pub id: String,
    pub kind: Kind,
    /// Its path under the repository's folder for its kind.
    pub source: String,
    /// Its path in the core, directly inside the folder for its kind. Without it, the source's name is kept.
    #[serde(default)]
    pub target: Option<String>,
    /// The id that a `core` is installed under. Without it, the component's id.
    #[serde(default)]
    pub target_core_id: Option<String>,
    #[serde(default)]
    pub pipeline: Option<Placement>,
    /// Laid over the component's `config.yaml`, or over the declaration of an `mcp` or a `schedule`.
    #[serde(default)]
    pub config: Option<JsonObject>,
    /// The values that options must have for it to be installed.
    #[serde(default)]
    pub when: JsonObject,
    #[serde(default)]
    pub config_when: Vec<ConditionalConfig>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConditionalConfig {
    #[serde(default)]
    pub when: JsonObject,
    pub config: JsonObject,
}

/// Where a slot goes in its pipeline: exactly one of `append`, `before` and `after`.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    #[serde(default = "serial")]
    pub group: Lane,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub append: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

fn serial() -> Lane {
    Lane::Serial
}

impl Recipe {
    /// Parses a recipe, and reports every fault that can be seen without its sources or a core.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Faults> {
        let document = Document::parse(path, text)?;
        let recipe = Self { sha256: sha256(text), ..document.value()? };
        if recipe.components.len().max(recipe.options.len()) > MOST_ENTRIES {
            let message = format!("a recipe is limited to {MOST_ENTRIES} components and {MOST_ENTRIES} options");
            return Err(document.fault(&["components"], message).into());
        }
        let mut faults = Vec::new();
        if !is_valid_id(&recipe.id) {
            faults.push(document.fault(&["id"], format!("`{}` cannot be a package's id", recipe.id)).hint(ID_RULE));
        }
        faults.extend(recipe.dependency_faults().into_iter().map(|cause| document.fault(&["dependencies"], cause)));
        let mut seen = HashSet::new();
        for option in &recipe.options {
            let repeated = (!seen.insert(&option.id)).then(|| "is declared twice".to_owned());
            let causes = repeated.into_iter().chain(option.fault());
            faults.extend(
                causes.map(|cause| document.fault(&["options"], format!("the option `{}` {cause}", option.id))),
            );
        }
        seen.clear();
        for component in &recipe.components {
            let at = |cause: &str| document.fault(&["components"], format!("the component `{}` {cause}", component.id));
            if !seen.insert(&component.id) {
                faults.push(at("is declared twice"));
            }
            faults.extend(component.faults().map(|cause| at(&cause)));
            faults.extend(recipe.unknown_options(component, at));
        }
        if faults.is_empty() { Ok(recipe) } else { Err(Faults(faults)) }
    }

    pub fn option(&self, id: &str) -> Option<&PackageOption> {
        self.options.iter().find(|option| option.id == id)
    }

    fn dependency_faults(&self) -> Vec<String> {
        if self.dependencies.len() > MOST_ENTRIES {
            return vec![format!("a recipe is limited to {MOST_ENTRIES} dependencies")];
        }
        let unreadable = self.dependencies.iter().filter_map(|text| {
            Some(inert(&format!("the dependency `{text:.200}` cannot be used: {}", dependency_fault(text)?)))
        });
        let both = (!self.dependencies.is_empty() && !self.manual_dependencies.is_empty()).then(|| {
            "a package with `dependencies` sees none of the operator's libraries, so move its `manual_dependencies` there"
                .to_owned()
        });
        unreadable.chain(both).collect()
    }

    fn unknown_options(&self, component: &RecipeComponent, at: impl Fn(&str) -> Fault) -> Vec<Fault> {
        let conditions = component.config_when.iter().map(|entry| &entry.when).chain([&component.when]);
        let configs = component.config_when.iter().map(|entry| &entry.config).chain(&component.config);
        let texts: Vec<String> = configs.map(|config| Value::from(config.clone()).to_string()).collect();
        let named = conditions.flat_map(|when| when.keys().map(String::as_str));
        let unknown =
            named.chain(texts.iter().flat_map(|text| references(text))).filter(|id| self.option(id).is_none());
        let declared = || self.options.iter().map(|option| option.id.as_str());
        let unknown = unknown.take(MOST_ENTRIES);
        unknown
            .map(|id| at(&format!("uses the option `{id}`, which is not declared")).suggest(id, declared()))
            .collect()
    }
}

impl RecipeComponent {
    /// Its folder or file, from the top of the repository.
    pub fn source_path(&self) -> String {
        format!("{}/{}", self.kind, self.source.trim_end_matches('/'))
    }

    fn faults(&self) -> impl Iterator<Item = String> {
        let (kind, core) = (self.kind, self.kind == Kind::Core);
        let places = self.pipeline.as_ref().map(|at| [at.append, at.before.is_some(), at.after.is_some()]);
        let parallel = self.pipeline.as_ref().is_some_and(|at| at.group == Lane::Parallel);
        let rules = [
            (
                !is_plain_path(&self.source),
                format!(
                    "has the source `{}`, which must be a path inside the repository's `{kind}` folder",
                    self.source
                ),
            ),
            (kind.is_file() && !is_yaml(&self.source), "needs a `.yaml` or `.yml` file as its source".into()),
            (kind.is_slot() && places.is_none(), "is a slot, so it needs a `pipeline`".into()),
            (!kind.is_slot() && places.is_some(), "is not a slot, so it takes no `pipeline`".into()),
            (
                places.is_some_and(|places| places.iter().filter(|set| **set).count() != 1),
                "needs exactly one of `append`, `before` and `after` in its `pipeline`".into(),
            ),
            (
                parallel && kind.phase().is_some_and(|phase| phase.refuses(Lane::Parallel).is_some()),
                format!("is a {kind} slot, which can only be `serial`"),
            ),
            (
                core && (self.config.is_some() || !self.config_when.is_empty()),
                "is a core, so it takes no `config` or `config_when`".into(),
            ),
            (core && self.target.is_some(), "is a core, so it takes `target_core_id` in place of `target`".into()),
            (!core && self.target_core_id.is_some(), "is not a core, so it takes no `target_core_id`".into()),
        ];
        rules.into_iter().filter_map(|(broken, cause)| broken.then_some(cause))
    }
}

pub(crate) fn is_yaml(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}
