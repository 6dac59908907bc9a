//! Feeds any bytes to the parsers that Demiurge has of its own. A target panics if its parser does, or breaks a promise.

mod files;
mod linker;
mod messages;
mod strangers;

pub type Target = fn(&[u8]);

/// Each has a folder of the same name in `seeds/`.
pub const TARGETS: &[(&str, Target)] = &[
    ("attachment", messages::attachment),
    ("capability", files::capability),
    ("command", messages::command),
    ("completion", messages::completion),
    ("cron", files::cron),
    ("edit", files::edit),
    ("env", files::env),
    ("frames", strangers::frames),
    ("linker", linker::library),
    ("lock", files::lock),
    ("mail", messages::mail),
    ("manifest", files::manifest),
    ("markdown", messages::markdown),
    ("mention", messages::mention),
    ("policy", files::policy),
    ("response", messages::response),
    ("secrets", files::secrets),
    ("signature", files::signature),
    ("telemetry", files::telemetry),
    ("wheel", strangers::wheel),
];

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The seeds include each input that ever showed a fault.
#[test]
fn every_target_takes_its_seeds_whole_and_cut_short() {
    for (name, target) in TARGETS {
        let seeds = std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for seed in seeds.map(|entry| entry.unwrap().path()) {
            println!("{}", seed.display());
            let bytes = std::fs::read(seed).unwrap();
            (0..=bytes.len()).rev().step_by(bytes.len() / 100 + 1).for_each(|length| target(&bytes[..length]));
        }
    }
}
