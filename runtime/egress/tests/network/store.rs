//! The host's secret store.

use std::{fs, path::Path};

use demiurge_egress::Secrets;
use demiurge_surface::Env;
use secrecy::ExposeSecret;

fn secrets(home: &Path) -> Secrets {
    Secrets::new(home, [("KEY", "from env"), ("pack/KEY", "from env")].into_iter().collect::<Env>())
}

fn value(secrets: &Secrets, name: &str) -> Option<String> {
    secrets.get(name).unwrap().map(|value| value.expose_secret().to_owned())
}

#[test]
fn the_store_comes_before_the_environment_and_a_namespace_never_reaches_that() {
    let home = tempfile::tempdir().unwrap();
    let (writer, reader) = (secrets(home.path()), secrets(home.path()));
    assert_eq!((value(&reader, "KEY").as_deref(), value(&reader, "pack/KEY")), (Some("from env"), None));
    writer.set("KEY", "stored").unwrap();
    assert_eq!(value(&reader, "KEY").as_deref(), Some("stored"));
    assert_eq!([writer.remove("KEY").unwrap(), writer.remove("KEY").unwrap()], [true, false]);
    assert_eq!(value(&reader, "KEY").as_deref(), Some("from env"));
}

#[test]
fn writers_at_the_same_time_lose_nothing_and_the_file_stays_private() {
    let home = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for number in 0..8 {
            let secrets = secrets(home.path());
            scope.spawn(move || secrets.set(&format!("KEY_{number}"), "v").unwrap());
        }
    });
    assert_eq!(secrets(home.path()).names().unwrap().len(), 8);
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(home.path().join("runtime/secrets.json")).unwrap()) & 0o777,
        0o600
    );
}

#[test]
fn a_damaged_or_newer_store_is_neither_quoted_nor_overwritten() {
    let home = tempfile::tempdir().unwrap();
    let (secrets, file) = (secrets(home.path()), home.path().join("runtime/secrets.json"));
    secrets.set("KEY", "v").unwrap();
    for (text, expected) in [(r#"{"version": "s3cr3t"}"#, "damaged at line 1"), (r#"{"version": 2}"#, "newer version")]
    {
        fs::write(&file, text).unwrap();
        let error = secrets.set("KEY", "v").unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("s3cr3t"), "{error}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}
