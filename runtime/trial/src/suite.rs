//! Running all the cases of one slot or tool, and narrowing its manifest to what they used.

use demiurge_grants::{Capability, Grants};
use demiurge_surface::{Component, edit, files};
use indexmap::IndexSet;
use serde::Serialize;

use crate::narrow::{self, GrantUse, Verdict};
use crate::{CASES_FILE, Case, Cases, Error, Mismatch, Reach, Record, Stage};

#[derive(Debug, Serialize)]
pub struct SuiteReport {
    pub id: String,
    pub path: String,
    pub ok: bool,
    /// What is wrong with the file of cases, if it could not be read.
    pub faults: Vec<demiurge_surface::Fault>,
    pub cases: Vec<CaseReport>,
    /// Empty unless every case ran and passed, since otherwise the code may not have got as far as a use.
    pub grants: Vec<GrantUse>,
    pub fix: Option<Fix>,
}

#[derive(Debug, Serialize)]
pub struct CaseReport {
    pub name: String,
    pub ok: bool,
    pub mismatches: Vec<Mismatch>,
    pub actual: Record,
}

/// What came of narrowing a manifest.
#[derive(Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Fix {
    Narrowed { capabilities: Vec<Capability> },
    Left { reason: String },
}

impl SuiteReport {
    /// The report of something whose cases could not be run.
    pub fn of_faults(path: &str, faults: Vec<demiurge_surface::Fault>) -> Self {
        Self { id: path.into(), path: path.into(), ok: false, faults, cases: Vec::new(), grants: Vec::new(), fix: None }
    }

    pub fn can_narrow(&self) -> bool {
        self.grants.iter().any(|grant| matches!(grant.verdict, Verdict::Wider | Verdict::Unused))
    }
}

impl Stage {
    /// Runs the cases beside `component` whose names contain `filter`. With `fix`, also rewrites its real manifest.
    pub async fn test(&self, component: &Component, filter: Option<&str>, fix: bool) -> Result<SuiteReport, Error> {
        let (mut cases, faults) = match Cases::read(&component.folder.join(CASES_FILE)) {
            Ok(file) => (file.cases, Vec::new()),
            Err(faults) => (Vec::new(), faults.0),
        };
        cases.retain(|case| filter.is_none_or(|part| case.name.to_lowercase().contains(&part.to_lowercase())));
        let reports = self.run_cases(component, &cases, None).await?;
        let ok = faults.is_empty() && reports.iter().all(|case| case.ok);
        let all = |part: fn(&Record) -> &Grants| reports.iter().flat_map(|case| part(&case.actual)).cloned().collect();
        let grants = match ok && filter.is_none() && !cases.is_empty() {
            true => narrow::judge(
                component.declared(),
                &all(|one| &one.noted.capability.used),
                &all(|one| &one.noted.capability.checked),
            ),
            false => Vec::new(),
        };
        let (id, path) = (component.id.clone(), component.path.clone());
        let mut report = SuiteReport { id, path, ok, faults, cases: reports, grants, fix: None };
        if fix && report.can_narrow() {
            report.fix = Some(self.narrow(component, &cases, &report).await?);
        }
        Ok(report)
    }

    async fn run_cases(
        &self,
        component: &Component,
        cases: &[Case],
        manifest: Option<&str>,
    ) -> Result<Vec<CaseReport>, Error> {
        let mut reports = Vec::new();
        for case in cases {
            let actual = self.run_edited(component, &case.given, &Reach::default(), manifest).await?;
            let mismatches = actual.mismatches(&case.expect);
            // Code may swallow the error of a call that has no answer, and the case would then prove nothing.
            let ok = mismatches.is_empty() && actual.noted.capability.unscripted.is_empty();
            reports.push(CaseReport { name: case.name.clone(), ok, mismatches, actual });
        }
        Ok(reports)
    }

    /// The manifest is written only after the cases have passed again under it.
    async fn narrow(&self, component: &Component, cases: &[Case], before: &SuiteReport) -> Result<Fix, Error> {
        if component.is_packaged() {
            return Ok(Fix::Left { reason: "it belongs to a package; narrow it in the package's source".into() });
        }
        let needed: IndexSet<_> = before.grants.iter().flat_map(|grant| &grant.needed).cloned().collect();
        let capabilities = Vec::from_iter(needed);
        let path = component.folder.join(component.kind().manifest().unwrap_or_default());
        let text = edit::set(&path, &files::read_exact(&path)?, &["capabilities"], &capabilities)?;
        let after = self.run_cases(component, cases, Some(&text)).await?;
        let is_worse = |(before, after): &(&CaseReport, &CaseReport)| {
            !after.ok || after.actual.noted.capability.denials.len() > before.actual.noted.capability.denials.len()
        };
        if let Some((case, _)) = before.cases.iter().zip(&after).find(is_worse) {
            return Ok(Fix::Left {
                reason: format!("with the narrower grants, the case `{}` fails or is denied", case.name),
            });
        }
        // The cases took a while, so the file is read again.
        self.real_home.lock()?.edit(&path, |text| edit::set(&path, text, &["capabilities"], &capabilities))?;
        Ok(Fix::Narrowed { capabilities })
    }
}
