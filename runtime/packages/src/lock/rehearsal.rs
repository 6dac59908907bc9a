//! A throwaway copy of a home, in which several package operations are worked out, each on top of the one before.

use std::{fs, io};

use demiurge_surface::consent::Ledger;
use demiurge_surface::{Fault, Home};
use tempfile::TempDir;

use super::order::Order;
use crate::Preview;
use crate::error::{Error, Result};
use crate::operation::{Effects, Step, current_ledger};
use crate::stage::{Extent, copy_core};

pub(super) struct Rehearsal<'a> {
    real: &'a Home,
    copy: Home,
    /// Of each operation that worked. Their paths are relative, so they suit the real home as well.
    pub previews: Vec<Preview>,
    pub effects: Vec<Effects>,
    _scratch: TempDir,
}

impl<'a> Rehearsal<'a> {
    /// Copies the cores, the settings and the record of consent. It takes no secret, and no data of a core.
    pub fn of(real: &'a Home) -> Result<Self> {
        let copy = || -> io::Result<Self> {
            let scratch = tempfile::Builder::new().prefix("demiurge-sync-").tempdir()?;
            let copy = Home::at(scratch.path());
            fs::create_dir_all(copy.agents_dir()).and(fs::create_dir_all(copy.runtime_dir()))?;
            for entry in fs::read_dir(real.agents_dir())? {
                let name = entry?.file_name();
                copy_core(&real.agents_dir().join(&name), &copy.agents_dir().join(&name), Extent::Whole)?;
            }
            let files = |home: &Home| [home.config_path(), Ledger::path(home.root())];
            for (from, to) in files(real).into_iter().zip(files(&copy)).filter(|(from, _)| from.exists()) {
                fs::copy(from, to)?;
            }
            Ok(Self { real, copy, previews: Vec::new(), effects: Vec::new(), _scratch: scratch })
        };
        Ok(copy().map_err(|error| Fault::io(std::env::temp_dir(), "try the change in", &error))?)
    }

    /// Puts the packages' slots in their places, once all are installed.
    pub fn arrange(&mut self, order: &Order) -> Result<()> {
        let ledger = current_ledger(&self.copy)?;
        let disorders = order.compare(&self.copy, &Vec::from_iter(&ledger.packages))?;
        let then: Vec<Step> = disorders.into_iter().map(|one| Step::File(one.file, one.mended.into_bytes())).collect();
        self.effects.extend((!then.is_empty()).then(|| Effects { ledger, then, ..Effects::default() }));
        Ok(())
    }

    /// Works one operation out and carries it out in the copy, or gives each reason why it cannot be done.
    pub fn step(
        &mut self,
        work_out: impl FnOnce(&Home, Ledger) -> Result<(Preview, Effects)>,
    ) -> Result<(), Vec<String>> {
        let home = &self.copy;
        let done = || -> Result<(Preview, Effects)> {
            let (preview, effects) = work_out(home, current_ledger(home)?)?;
            let lock = home.lock()?;
            let mut change = lock.change()?;
            effects.stage(home, &mut change)?;
            change.commit()?;
            Ok((preview, effects))
        };
        let (copy, real) = (home.root().to_string_lossy(), self.real.root().to_string_lossy());
        let relocate = |text: &str| text.replace(&*copy, &real);
        let (mut preview, effects) = done().map_err(|error| match error {
            Error::Several(_, reasons) => reasons,
            error => error.to_string().lines().map(|line| relocate(line.trim())).collect(),
        })?;
        preview.warnings.iter_mut().for_each(|warning| *warning = relocate(warning));
        self.previews.push(preview);
        self.effects.push(effects);
        Ok(())
    }
}
