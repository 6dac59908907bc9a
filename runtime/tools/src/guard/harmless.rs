//! The commands that run without a prompt: listed programs, with listed options, on literal paths in the workspace.

use brush_parser::Token;

use super::read;
use crate::text;

/// Longer commands are not worth the look-ups of their paths.
const MAX_TOKENS: usize = 200;

/// A program that only reads, as long as it gets no other options than these.
struct Program {
    name: &'static str,
    /// One-letter options that take no value.
    switches: &'static str,
    /// One-letter options whose value is not a file.
    valued: &'static str,
    operands: Operands,
}

#[derive(Clone, Copy, PartialEq)]
enum Operands {
    None,
    Text,
    Paths,
    /// A pattern, unless `-e` gave one, and then paths.
    PatternAndPaths,
    /// Only `+FORMAT`: any other operand of `date` sets the clock.
    Format,
}

const fn program(name: &'static str, switches: &'static str, valued: &'static str, operands: Operands) -> Program {
    Program { name, switches, valued, operands }
}

/// Nothing here reads the files under a folder, as that would include the sensitive ones, nor follows links in one.
const PROGRAMS: &[Program] = &[
    program("basename", "", "", Operands::Text),
    program("cat", "AbEnsTv", "", Operands::Paths),
    program("cut", "s", "bcdf", Operands::Paths),
    program("date", "uR", "", Operands::Format),
    program("dirname", "", "", Operands::Text),
    program("du", "achkms", "d", Operands::Paths),
    program("echo", "neE", "", Operands::Text),
    program("false", "", "", Operands::None),
    program("grep", "cEFhHilLnoqsvwx", "ABCem", Operands::PatternAndPaths),
    program("head", "q0123456789", "cn", Operands::Paths),
    program("ls", "1aAdFhilprRsSt", "", Operands::Paths),
    program("nl", "", "b", Operands::Paths),
    program("pwd", "LP", "", Operands::None),
    program("sleep", "", "", Operands::Text),
    program("sort", "bfghnrsuV", "kt", Operands::Paths),
    program("stat", "", "c", Operands::Paths),
    program("tail", "q0123456789", "cn", Operands::Paths),
    program("tr", "cds", "", Operands::Text),
    program("true", "", "", Operands::None),
    program("uname", "amnrsv", "", Operands::None),
    // A second operand of `uniq` is written to.
    program("uniq", "cdiu", "", Operands::None),
    program("wc", "clLmw", "", Operands::Paths),
    program("whoami", "", "", Operands::None),
];

/// Writes a harmless command out again with every word quoted, or says why it is not harmless.
pub(super) fn rewrite(command: &str, is_open: &dyn Fn(&str) -> bool) -> Result<String, String> {
    let tokens = read::tokens(command.trim()).filter(|tokens| tokens.len() <= MAX_TOKENS);
    let tokens = tokens.ok_or("it is more than a simple command")?;
    let mut script = Vec::new();
    let mut words = Vec::new();
    let mut rest = tokens.as_slice();
    while let Some((token, after)) = rest.split_first() {
        if let Some((redirect, after)) = quiet_redirect(rest) {
            script.push(redirect.to_owned());
            rest = after;
            continue;
        }
        rest = after;
        match token {
            Token::Word(word, _) => {
                let unknown = || format!("the shell would expand {}", text::excerpt(word, 40));
                let word = read::literal(word).ok_or_else(unknown)?;
                script.push(shlex::try_quote(&word).map_err(|error| error.to_string())?.into_owned());
                words.push(word);
            }
            Token::Operator(operator, _) if read::SEQUENCING.contains(&operator.as_str()) => {
                check(&std::mem::take(&mut words), is_open)?;
                script.push(operator.clone());
            }
            Token::Operator(operator, _) => return Err(format!("it uses {operator}")),
        }
    }
    check(&words, is_open)?;
    Ok(script.join(" "))
}

/// Recognises the redirections that write to no file.
fn quiet_redirect(tokens: &[Token]) -> Option<(&'static str, &[Token])> {
    match tokens {
        [Token::Word(fd, number), Token::Operator(operator, sign), Token::Word(target, _), after @ ..]
            if fd == "2" && number.end.index == sign.start.index =>
        {
            match (operator.as_str(), target.as_str()) {
                (">&", "1") => Some(("2>&1", after)),
                (">", "/dev/null") => Some(("2>/dev/null", after)),
                _ => None,
            }
        }
        _ => None,
    }
}

fn check(words: &[String], is_open: &dyn Fn(&str) -> bool) -> Result<(), String> {
    let (name, arguments) = words.split_first().ok_or("it is more than a simple command")?;
    if name == "git" {
        return Err("a repository's settings can make git run other programs".to_owned());
    }
    let program = PROGRAMS.iter().find(|program| program.name == name);
    let program = program.ok_or_else(|| format!("{} is not known to be read-only", text::excerpt(name, 40)))?;
    let unlisted = |word: &str| format!("{name} {} is not known to be read-only", text::excerpt(word, 40));

    let mut operands = Vec::new();
    let mut has_pattern = program.operands != Operands::PatternAndPaths;
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let Some(letters) = argument.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            operands.push(argument);
            continue;
        };
        // Some systems read whatever follows an operand as a file, options and their values included.
        if !operands.is_empty() && program.operands != Operands::Text {
            return Err(unlisted(argument));
        }
        let mut letters = letters.chars().skip_while(|letter| program.switches.contains(*letter));
        match letters.next() {
            None => {}
            Some(letter) if program.valued.contains(letter) => {
                has_pattern |= letter == 'e';
                if letters.next().is_none() {
                    arguments.next();
                }
            }
            Some(_) => return Err(unlisted(argument)),
        }
    }
    if operands.is_empty() && matches!(program.name, "ls" | "du") && !is_open(".") {
        return Err("its folder is sensitive".to_owned());
    }
    for operand in operands.into_iter().skip(usize::from(!has_pattern)) {
        match program.operands {
            Operands::Text => {}
            Operands::Format if operand.starts_with('+') => {}
            Operands::None | Operands::Format => return Err(unlisted(operand)),
            Operands::Paths | Operands::PatternAndPaths if is_open(operand) => {}
            Operands::Paths | Operands::PatternAndPaths => {
                return Err(format!("{} is sensitive or outside the workspace", text::excerpt(operand, 80)));
            }
        }
    }
    Ok(())
}
