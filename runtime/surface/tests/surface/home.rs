use std::fs;
use std::path::Path;

use demiurge_surface::{Env, Home, Templates};

use crate::Scratch;

#[test]
fn creating_again_changes_nothing_that_is_there() {
    let scratch = Scratch::new();
    scratch.write("agent/SOUL.md", "mine");
    fs::remove_dir_all(scratch.path("agent/bootstrap")).unwrap();
    fs::remove_file(scratch.home.config_path()).unwrap();
    assert_eq!(scratch.home.create_from(&Templates::builtin()).unwrap(), [scratch.home.config_path()]);
    assert_eq!(fs::read_to_string(scratch.path("agent/SOUL.md")).unwrap(), "mine");
    assert!(!scratch.path("agent/bootstrap").exists());
}

#[test]
fn many_can_create_one_home_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path().join("home"));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                home.create_from(&Templates::builtin()).unwrap();
                home.load_core("assistant").unwrap();
            });
        }
    });
    let report = home.check(None);
    assert_eq!((report.faults, report.warnings), (vec![], vec![]));
}

#[cfg(unix)]
#[test]
fn the_home_is_closed_to_other_users() {
    use std::os::unix::fs::PermissionsExt;
    let scratch = Scratch::new();
    let home = &scratch.home;
    fs::write(home.env_path(), "").unwrap();
    fs::set_permissions(home.env_path(), fs::Permissions::from_mode(0o644)).unwrap();
    fs::set_permissions(home.root(), fs::Permissions::from_mode(0o755)).unwrap();
    home.create_from(&Templates::builtin()).unwrap();
    let paths = [home.root().into(), home.runtime_dir(), home.config_path(), home.env_path()];
    assert_eq!(paths.map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o700, 0o600, 0o600]);
}

#[test]
fn the_workspace_is_the_first_that_is_chosen() {
    let scratch = Scratch::new();
    let root = scratch.folder.path().canonicalize().unwrap();
    let [flag, variable, current, of_core] = ["flag", "variable", "current", "core"].map(|name| root.join(name));
    [&flag, &variable, &current, &of_core].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let (none, set) = (Env::default(), Env::from_iter([("DEMIURGE_WORKSPACE", variable.to_str().unwrap())]));
    let chosen =
        |env, flag: Option<&Path>, current: Option<&Path>| scratch.home.workspace(&scratch.core(), env, flag, current);

    assert_eq!(chosen(&none, None, None).unwrap().path, scratch.home.workspace_dir());
    scratch.write("agent.yaml", "agent: {id: assistant}\nruntime: {workspace: ../../../core}");
    assert_eq!(chosen(&none, None, None).unwrap().path, of_core);
    assert_eq!(chosen(&none, None, Some(&current)).unwrap().path, current);
    assert_eq!(chosen(&set, None, Some(&current)).unwrap().path, variable);
    assert_eq!(chosen(&set, Some(&flag), Some(&current)).unwrap().path, flag);
    assert!(
        chosen(&none, Some(&root.join("typo")), None).unwrap_err().to_string().contains("--workspace is not a folder")
    );
}

#[cfg(unix)]
#[test]
fn a_workspace_that_overlaps_the_home_is_not_mounted() {
    let scratch = Scratch::new();
    let (home, root) = (&scratch.home, scratch.folder.path());
    std::os::unix::fs::symlink(home.agents_dir(), root.join("link")).unwrap();
    for inside in [home.workspace_dir().join("project"), root.join("home2")] {
        fs::create_dir(&inside).unwrap();
        assert!(home.workspace_at(&inside, "--workspace").unwrap().mountable().is_some());
    }
    assert!(home.workspace_at(&home.workspace_dir(), "--workspace").unwrap().mountable().is_some());
    for overlapping in
        [root.into(), home.root().into(), home.runtime_dir(), root.join("link"), home.workspace_dir().join("..")]
    {
        let workspace = home.workspace_at(&overlapping, "--workspace").unwrap();
        assert_eq!(workspace.mountable(), None, "{overlapping:?}");
        assert!(workspace.warning.unwrap().contains("`--workspace`"));
    }
}
