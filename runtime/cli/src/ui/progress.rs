//! The transient area at the foot of the terminal: a spinner for slow work, and the chat's draft.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::{Stream, Text, Ui};

const FRAME: Duration = Duration::from_millis(80);
/// Work that ends sooner than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(300);

/// The areas alive, innermost last. There is one terminal, so every writer has to know of them.
static SHOWN: Mutex<Vec<ProgressBar>> = Mutex::new(Vec::new());

/// Takes the transient area off the screen while `write` runs.
pub(super) fn suspended<T>(write: impl FnOnce() -> T) -> T {
    let shown = SHOWN.lock().last().cloned();
    match shown {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// At the end of a command, when a task that is being abandoned may still hold an area.
pub(super) fn clear() {
    SHOWN.lock().iter().for_each(ProgressBar::finish_and_clear);
}

/// Shown until it is dropped, on a terminal only.
#[must_use = "progress is shown only while this value lives"]
pub struct Progress {
    ui: Ui,
    live: Option<Live>,
}

struct Live {
    bar: ProgressBar,
    stop: mpsc::Sender<()>,
    ticker: JoinHandle<()>,
}

impl Ui {
    /// A spinner with `message`, which appears only if the work turns out to be slow.
    pub fn progress(&self, message: impl Into<Text>) -> Progress {
        self.progress_after(PATIENCE, message)
    }

    pub fn progress_after(&self, delay: Duration, message: impl Into<Text>) -> Progress {
        let mut shown = SHOWN.lock();
        // Work within slow work leaves the screen to the outer spinner.
        let live = (Stream::Err.is_terminal() && shown.is_empty()).then(|| {
            let bar = ProgressBar::hidden();
            let template = "{prefix}{spinner:.cyan} {msg} {elapsed:.dim}";
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            bar.set_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
            shown.push(bar.clone());
            let (stop, stopped) = mpsc::channel();
            let ticking = bar.clone();
            // A thread, so that the spinner turns while the work blocks the runtime.
            let ticker = std::thread::spawn(move || {
                if stopped.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
                    ticking.set_draw_target(ProgressDrawTarget::stderr());
                    ticking.tick();
                    while stopped.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
                        ticking.tick();
                    }
                }
            });
            Live { bar, stop, ticker }
        });
        drop(shown);
        let progress = Progress { ui: self.clone(), live };
        progress.set(message);
        progress
    }
}

impl Progress {
    pub fn set(&self, message: impl Into<Text>) {
        if let Some(live) = &self.live {
            let room = super::screen().0.saturating_sub(8);
            live.bar.set_message(self.ui.render(Stream::Err, &message.into().shorten(room)));
        }
    }

    /// Shows `lines`, already wrapped, above the spinner.
    pub fn set_above(&self, lines: &[Text]) {
        if let Some(live) = &self.live {
            live.bar.set_prefix(lines.iter().map(|line| self.ui.render(Stream::Err, line) + "\n").collect::<String>());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Live { bar, stop, ticker }) = self.live.take() {
            drop(stop);
            let _ = ticker.join();
            bar.finish_and_clear();
            SHOWN.lock().pop();
        }
    }
}
