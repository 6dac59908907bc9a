//! Installs and runs componentize-py.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Result;
use crate::pack::files_below;

pub const CPP_LIBRARIES: [&str; 2] = ["libc++abi.so", "libc++.so"];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub struct Tools {
    /// Where the pinned wheels are unpacked.
    pub packages: PathBuf,
    pub scratch: PathBuf,
}

impl Tools {
    pub fn install(&self, requirements: &Path) -> Result<()> {
        let mut pip = python();
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--no-user",
            "--only-binary",
            ":all:",
            "--target",
        ]);
        run(pip.arg(&self.packages).arg("--requirement").arg(requirements))
    }

    /// The `folders` are mounted at `/0`, `/1`, … while the module `app` is imported.
    pub fn componentize(&self, wit: &Path, app: &str, folders: &[&Path], output: &Path) -> Result<()> {
        let mut command = self.command(wit)?;
        command.args(["componentize", app, "--output"]).arg(output);
        for folder in folders {
            command.arg("--python-path").arg(folder);
        }
        run(&mut command)
    }

    pub fn bindings(&self, wit: &Path, output: &Path) -> Result<()> {
        run(self.command(wit)?.arg("bindings").arg(output))
    }

    /// componentize-py links these only into a guest that uses them, and ours does not. It has no command that gives them
    /// out, so they are found among the compressed files in its own program.
    pub fn copy_cpp_libraries(&self, to: &Path) -> Result<()> {
        for (_, path) in files_below(&self.packages.join("componentize_py"))? {
            let program = fs::read(path)?;
            for (start, _) in program.array_windows().enumerate().filter(|(_, bytes)| **bytes == ZSTD_MAGIC) {
                let mut file = Vec::new();
                if zstd::Decoder::with_buffer(&program[start..])?.single_frame().read_to_end(&mut file).is_ok()
                    && let Some(name) = demiurge_linker::native::module_name(&file)
                    && CPP_LIBRARIES.contains(&name)
                {
                    fs::write(to.join(name), &file)?;
                }
            }
        }
        match CPP_LIBRARIES.iter().find(|name| !to.join(name).exists()) {
            Some(name) => Err(format!("componentize-py holds no {name}").into()),
            None => Ok(()),
        }
    }

    fn command(&self, wit: &Path) -> Result<Command> {
        // Without an environment of its own, componentize-py would mount the machine's site-packages.
        let environment = self.scratch.join("environment");
        fs::create_dir_all(environment.join("lib/site-packages"))?;
        let mut command = python();
        command.env("VIRTUAL_ENV", environment).env("PYTHONPATH", &self.packages).current_dir(&self.scratch);
        command.args(["-B", "-c", "import sys, componentize_py; sys.exit(componentize_py.script())"]);
        command.args(["--quiet", "--wit-path"]).arg(wit);
        Ok(command)
    }
}

fn python() -> Command {
    Command::new(env::var_os("PYTHON").unwrap_or_else(|| "python3".into()))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| {
        format!("cannot run {program}: {error}. Install Python 3 with pip, name it in PYTHON, or set DEMIURGE_GUEST")
    })?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
}
