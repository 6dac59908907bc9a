//! Readies a folder of installed libraries for the calls that will see it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use demiurge_sandbox::{LeftOut, Progress, SITE_PACKAGES};
use demiurge_surface::Fault;

use crate::code::compile_below;
use crate::error::Error;
use crate::runner::Runner;

impl Runner {
    /// Makes the bytecode, the machine code and the snapshot of the libraries in `folder`, which runs their code in the
    /// sandbox with no grants. Gives what the operator should be told. The folder may then be renamed, but not moved.
    pub async fn prepare_libraries(&self, folder: &Path, progress: Progress<'_>) -> Result<Vec<String>, Error> {
        progress("Compiling the libraries");
        self.compile_site_packages(folder).await?;
        let left_out = self.0.sandbox.prepare_libraries(folder, progress).await?;
        let note = |LeftOut { module, cause }| {
            format!("{module} is not in the snapshot, so a call that wants it imports it: {cause}")
        };
        Ok(left_out.into_iter().map(note).collect())
    }

    /// Does now what the first call that sees the operator's libraries would wait for.
    pub async fn load_libraries(&self) {
        self.0.sandbox.load_libraries(&self.0.home.libraries_dir(None)).await;
    }

    /// Removes from the cache what was made for libraries that are no longer installed.
    pub fn prune_snapshots(&self) {
        self.0.sandbox.prune_snapshots();
    }

    /// Writes the bytecode of the Python files in a folder that guests will see as their dependencies.
    async fn compile_site_packages(&self, folder: &Path) -> Result<(), Error> {
        let files = compile_below(&self.0.sandbox, folder, SITE_PACKAGES).await?;
        for (path, code) in &files {
            let source = folder.join(Path::new(path).strip_prefix(SITE_PACKAGES).unwrap_or(Path::new(path)));
            // Where Python looks, under the guest's `sys.pycache_prefix`.
            let target = folder.join(format!("__pycache__{path}")).with_extension("cpython-314.pyc");
            let write = || {
                let about = fs::metadata(&source)?;
                fs::create_dir_all(target.parent().unwrap_or(folder))?;
                code.pyc(about.mtime() as u32, about.len() as u32).map_or(Ok(()), |pyc| fs::write(&target, pyc))
            };
            write().map_err(|error| Fault::io(&target, "write", &error))?;
        }
        Ok(())
    }
}
