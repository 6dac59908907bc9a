//! The binary at a terminal of 80 columns, and what a person would see on it.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Home;

const ROWS: NonZeroU16 = NonZeroU16::new(60).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(80).unwrap();

/// Runs its arguments on a pseudo-terminal that it joins to its own standard streams, and hangs up when they close.
const RELAY: &str = r#"
import os, pty, select, sys, termios, fcntl, struct
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", int(sys.argv[1]), 80, 0, 0))
    os.execv(sys.argv[2], sys.argv[2:])
try:
    while True:
        source = select.select([0, terminal], [], [])[0][0]
        data = os.read(source, 65536)
        if not data:
            break
        os.write(terminal if source == 0 else 1, data)
except OSError:
    pass
os.close(terminal)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

/// Tells the line editor where the cursor is, as a terminal does when asked.
struct Answers(Arc<Mutex<ChildStdin>>);

impl vt100::Callbacks for Answers {
    fn unhandled_csi(&mut self, screen: &mut vt100::Screen, _: Option<u8>, _: Option<u8>, params: &[&[u16]], c: char) {
        if c == 'n' && params == [[6]] {
            let (row, column) = screen.cursor_position();
            let _ = self.0.lock().write_all(format!("\x1b[{};{}R", row + 1, column + 1).as_bytes());
        }
    }
}

pub struct Terminal {
    relay: Child,
    keys: Arc<Mutex<ChildStdin>>,
    parser: Arc<Mutex<vt100::Parser<Answers>>>,
    reader: std::thread::JoinHandle<()>,
}

impl Home {
    /// Starts a command at a terminal. It needs `python3`.
    pub fn terminal(&self, args: &[&str]) -> Terminal {
        let mut command = self.program("python3");
        command.args(["-c", RELAY, &ROWS.to_string()]).arg(crate::binary()).arg("--home").arg(&self.path).args(args);
        let mut relay = command.env("TERM", "xterm").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let keys = Arc::new(Mutex::new(relay.stdin.take().unwrap()));
        let parser = Arc::new(Mutex::new(vt100::Parser::new_with_callbacks(ROWS, COLUMNS, 0, Answers(keys.clone()))));
        let (mut output, feed) = (relay.stdout.take().unwrap(), parser.clone());
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                feed.lock().process(&buffer[..count]);
            }
        });
        Terminal { relay, keys, parser, reader }
    }
}

impl Terminal {
    /// Types keys: `\r` is Enter, `\x03` Ctrl-C and `\x04` Ctrl-D.
    pub fn press(&self, keys: &str) -> &Self {
        self.keys.lock().write_all(keys.as_bytes()).unwrap();
        self
    }

    /// The rows of the screen, without trailing blanks.
    pub fn screen(&self) -> String {
        let rows: Vec<_> =
            self.parser.lock().screen().rows(0, COLUMNS.get()).map(|row| row.trim_end().to_owned()).collect();
        rows.join("\n").trim_end().to_owned()
    }

    /// Waits until the screen satisfies `condition`, and gives that screen.
    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let is_over = self.reader.is_finished() || started.elapsed() > Duration::from_secs(240);
            let screen = self.screen();
            if condition(&screen) {
                return screen;
            }
            assert!(!is_over, "gave up waiting for {what:?} on:\n{screen}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    /// Waits for the end, and gives the exit code and the last screen.
    #[track_caller]
    pub fn finish(mut self) -> (i32, String) {
        crate::wait_for("the command to end", || self.reader.is_finished());
        (self.relay.wait().unwrap().code().unwrap_or(-1), self.screen())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Closing the terminal hangs up on the command.
        let _ = self.relay.kill();
        let _ = self.relay.wait();
    }
}
