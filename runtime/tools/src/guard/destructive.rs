//! The commands that no approval allows, because one slip of a finger would cost the machine.

use brush_parser::Token;

use super::read;

/// How far to look into `$(…)`, `sh -c` and `eval`.
const MAX_DEPTH: usize = 3;

/// Words that stand before the program that really runs.
const PREFIXES: &[&str] = &[
    "!", "{", "builtin", "busybox", "command", "do", "doas", "elif", "else", "env", "exec", "if", "nice", "nohup",
    "setsid", "sudo", "then", "time", "timeout", "until", "while", "xargs",
];

const VITAL_FOLDERS: &[&str] = &[
    "", "~", "$HOME", "${HOME}", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/opt", "/root", "/sbin", "/usr",
    "/var", "/Users", "/System",
];

const DISKS: &[&str] = &["/dev/sd", "/dev/hd", "/dev/vd", "/dev/xvd", "/dev/nvme", "/dev/mmcblk", "/dev/disk"];

/// The harm that `script` would plainly do, if any.
pub(super) fn find(script: &str) -> Option<&'static str> {
    in_script(script, 0)
}

fn in_script(script: &str, depth: usize) -> Option<&'static str> {
    if depth > MAX_DEPTH {
        return None;
    }
    let tokens = read::tokens(script.split_once("<<").map_or(script, |(before, _)| before))?;
    let texts: Vec<&str> = tokens.iter().map(Token::to_str).collect();
    if texts.windows(8).any(|w| matches!(w, [f, "(", ")", "{", a, "|", b, "&"] if f == a && f == b)) {
        return Some("start processes without end");
    }
    if texts.windows(2).any(|pair| matches!(pair, [">" | ">>" | ">|", target] if is_disk(target))) {
        return Some("overwrite a disk");
    }
    tokens.split(read::ends_command).find_map(|command| {
        let mut inner = command.iter().flat_map(|word| read::substitutions(word.to_str()));
        let words: Vec<String> = command.iter().map(|word| brush_parser::unquote_str(word.to_str())).collect();
        in_command(&words, depth).or_else(|| inner.find_map(|script| in_script(&script, depth + 1)))
    })
}

fn in_command(words: &[String], depth: usize) -> Option<&'static str> {
    let is_prefix = |word: &String| {
        PREFIXES.contains(&file_name(word))
            || word.contains('=')
            || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
    };
    let start = words.iter().position(|word| !is_prefix(word))?;
    let (name, arguments) = words[start..].split_first()?;
    let has = |test: &dyn Fn(&str) -> bool| arguments.iter().any(|argument| test(argument));
    let has_switch =
        |word: &str, letters: &[char]| word.starts_with('-') && !word.starts_with("--") && word.contains(letters);
    let sweeps = || has(&|word| word == "--recursive" || has_switch(word, &['r', 'R'])) && has(&is_vital);
    // `command -v reboot` only looks the program up.
    if matches!(words, [first, second, ..] if first == "command" && second.eq_ignore_ascii_case("-v")) {
        return None;
    }
    match file_name(name) {
        "rm" if sweeps() => Some("delete the system or a home folder"),
        "chmod" | "chown" | "chgrp" if sweeps() => Some("change the permissions of the system or a home folder"),
        "dd" if has(&|word| word.strip_prefix("of=").is_some_and(is_disk)) => Some("overwrite a disk"),
        name if (name.starts_with("mkfs") || matches!(name, "wipefs" | "shred")) && has(&is_disk) => {
            Some("overwrite a disk")
        }
        "shutdown" | "reboot" | "halt" | "poweroff" => Some("stop the machine"),
        "systemctl" if has(&|word| matches!(word, "reboot" | "halt" | "poweroff")) => Some("stop the machine"),
        "kill" if arguments.len() > 1 && arguments.last().is_some_and(|last| last == "-1") => {
            Some("kill every process")
        }
        "eval" => in_script(&arguments.join(" "), depth + 1),
        "sh" | "bash" | "dash" | "zsh" => {
            let script = arguments.iter().skip_while(|word| !has_switch(word, &['c'])).nth(1)?;
            in_script(script, depth + 1)
        }
        _ => None,
    }
}

fn file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

fn is_vital(path: &str) -> bool {
    path.starts_with(['/', '~', '$']) && VITAL_FOLDERS.contains(&path.trim_end_matches(['/', '*', '.']))
}

fn is_disk(path: &str) -> bool {
    DISKS.iter().any(|prefix| path.starts_with(prefix))
}
