//! From saving a slot to the result of its cases, under `build --watch`.

use std::time::Duration;

use demiurge_harness::Home;

use crate::measure::{median, millis, timed};

const SAVES: u64 = 15;

pub fn run() {
    for others in [0, 100] {
        let home = Home::new();
        for number in 0..others {
            home.slot("output", &format!("other_{number}"), "def process(ctx): pass\n");
        }
        home.ok(&["slot", "new", "input", "edited"]);
        let code = home.read("agent/input/edited/module.py");
        let mut watch = home.spawn(&["build", "--watch"]);
        watch.wait_for_text(" passed in ");
        let times = (1..=SAVES).map(|save| {
            // Saves fall at different points between two of the watcher's looks.
            std::thread::sleep(Duration::from_millis(150 + 7 * save));
            timed(|| {
                home.write("agent/input/edited/module.py", &format!("{code}\nSAVE = {save}\n"));
                watch.wait_until("the result", |watch| watch.printed().matches(" passed in ").count() as u64 > save);
            })
        });
        millis(&format!("from a save to its two cases' result, core of {} slots", others + 4), median(times));
    }
}
