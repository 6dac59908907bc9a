//! The keyboard while a turn runs. Keys are taken as they come, so that they neither smear the draft nor end up
//! answering a question that has not been asked yet.

use std::io;
use std::time::Duration;

use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyEvent, KeyModifiers};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};

pub enum Key {
    /// Ctrl-C or Esc.
    Cancel,
    /// Enter, with what was typed before it.
    Line(String),
}

/// The terminal's modes as they were, which it gets back when this is dropped.
pub struct Modes(Termios);

impl Modes {
    pub fn keep() -> io::Result<Self> {
        Ok(Self(termios::tcgetattr(io::stdin())?))
    }
}

pub struct Keyboard {
    _before: Modes,
}

impl Keyboard {
    pub fn take() -> io::Result<Self> {
        let before = Modes::keep()?;
        // Not raw mode, in which a newline that is printed would no longer return the cursor.
        let mut quiet = before.0.clone();
        quiet.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &quiet)?;
        let keyboard = Self { _before: before };
        keyboard.resume()?;
        Ok(keyboard)
    }

    /// After the line editor has had the terminal: it puts the modes back, but for this one.
    pub fn resume(&self) -> io::Result<()> {
        crossterm::execute!(io::stderr(), EnableBracketedPaste)
    }

    /// Adds the keys that are waiting to `typed`, up to the first that calls for action.
    pub fn poll(&self, typed: &mut String) -> io::Result<Option<Key>> {
        while event::poll(Duration::ZERO)? {
            match event::read()? {
                Event::Paste(text) => typed.push_str(&text.replace("\r\n", "\n").replace('\r', "\n")),
                Event::Key(KeyEvent { code, modifiers, .. }) => match (code, modifiers) {
                    (KeyCode::Char('c'), KeyModifiers::CONTROL) | (KeyCode::Esc, _) => return Ok(Some(Key::Cancel)),
                    (KeyCode::Char('u'), KeyModifiers::CONTROL) => typed.clear(),
                    (KeyCode::Char(c), KeyModifiers::NONE | KeyModifiers::SHIFT) => typed.push(c),
                    (KeyCode::Backspace, _) => _ = typed.pop(),
                    (KeyCode::Enter, KeyModifiers::ALT) => typed.push('\n'),
                    (KeyCode::Enter, _) if !typed.trim().is_empty() => {
                        return Ok(Some(Key::Line(std::mem::take(typed))));
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        let _ = crossterm::execute!(io::stderr(), DisableBracketedPaste);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
