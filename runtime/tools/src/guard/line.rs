//! A shell line as `approval.rules` sees it: its commands, the programs that they may start, and the words that may be paths.

use brush_parser::Token;
use demiurge_surface::rules::{Command, Invocation};

use super::read;

/// How far to look into `$(…)`, `sh -c` and `eval`.
const MAX_DEPTH: usize = 3;
/// A longer line is not looked at word by word, and so could start anything.
const MAX_WORDS: usize = 2000;

const KEYWORDS: &[&str] = &[
    "!", "[[", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "select", "then", "until", "while",
];
/// Programs that run another, which is named somewhere among their arguments.
const LAUNCHERS: &[&str] = &[
    "builtin", "busybox", "chroot", "command", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup",
    "parallel", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "unshare", "watch", "xargs",
];
const SHELLS: &[&str] = &["bash", "dash", "ksh", "sh", "zsh"];
/// Builtins whose arguments are shell text.
const EVALUATORS: &[&str] = &["alias", "eval", "trap"];

#[derive(Debug, Default)]
pub struct Line {
    /// There is always at least one.
    pub commands: Vec<Command>,
    /// The line written out again from what was read, if it has no expansion, assignment or redirection.
    pub script: Option<String>,
    /// The arguments of all its commands and the targets of its redirections.
    pub arguments: Vec<String>,
    /// The folders that it changes to.
    pub folders: Vec<String>,
}

struct Word {
    text: String,
    is_literal: bool,
}

impl Line {
    /// Unless `is_bare`, the environment may change what the words mean, so no command is taken to be known exactly.
    pub fn read(text: &str, is_bare: bool) -> Self {
        let mut line = Self::default();
        let tokens = bounded_tokens(text);
        for command in tokens.iter().flat_map(|tokens| commands(tokens)) {
            let mut found = Command::default();
            line.look_at(command, &mut found, 0);
            line.commands.push(found);
        }
        if line.commands.is_empty() {
            let mut whole = Command::default();
            line.guess(text, &mut whole);
            line.commands.push(whole);
        } else if let Some((script, all)) = tokens.as_deref().filter(|_| is_bare).and_then(plain) {
            line.commands.iter_mut().zip(all).for_each(|(command, words)| command.words = Some(words));
            line.script = Some(script);
        }
        line
    }

    fn look_into(&mut self, script: &str, found: &mut Command, depth: usize) {
        match bounded_tokens(script) {
            _ if depth > MAX_DEPTH || self.arguments.len() > MAX_WORDS => found.is_opaque = true,
            Some(tokens) => commands(&tokens).for_each(|command| self.look_at(command, found, depth)),
            None => self.guess(script, found),
        }
    }

    /// Of text that cannot be parsed, such as a here-document, any word could be a program or a path.
    fn guess(&mut self, text: &str, found: &mut Command) {
        let text = text.replace("\\\n", "").replace(['\'', '"', '\\'], "");
        let words = text.split(|c: char| c.is_whitespace() || ";|&()<>".contains(c)).filter(|word| !word.is_empty());
        let words: Vec<String> = words.take(MAX_WORDS).map(str::to_owned).collect();
        found.is_opaque |= words.len() == MAX_WORDS || text.contains(['$', '`']);
        self.arguments.extend_from_slice(&words);
        found.starts.push(Invocation { words, anywhere: true });
    }

    fn look_at(&mut self, tokens: &[Token], found: &mut Command, depth: usize) {
        let words = self.words(tokens, found, depth);
        let is_preamble = |word: &&Word| KEYWORDS.contains(&word.text.as_str()) || is_assignment(&word.text);
        let words = &words[words.iter().take_while(is_preamble).count()..];
        let Some((program, arguments)) = words.split_first() else { return };
        let texts = |words: &[Word]| words.iter().map(|word| word.text.clone()).collect::<Vec<_>>();
        let is_named = |keyword: &str| tokens.first().is_some_and(|first| first.to_str() == keyword);
        let anywhere = is_one_of(program, LAUNCHERS) || is_named("function") || is_named("coproc");
        // After a launcher, a variable may be the program too.
        let is_variable = |word: &Word| !word.is_literal && word.text.contains(['$', '`']);
        found.is_opaque |= !program.is_literal && program.text != "[" || anywhere && arguments.iter().any(is_variable);
        found.starts.push(Invocation { words: texts(words), anywhere });
        self.arguments.extend(texts(arguments));
        if is_one_of(program, &["cd", "pushd"]) {
            self.folders.extend(texts(arguments));
        }

        let candidates = if anywhere { words } else { &words[..1] };
        let Some(at) = candidates.iter().position(|word| is_one_of(word, SHELLS) || is_one_of(word, EVALUATORS)) else {
            return;
        };
        let rest = &words[at + 1..];
        let is_option = |word: &&Word| word.text.starts_with('-');
        let takes_text = |word: &Word| is_option(&word) && !word.text.starts_with("--") && word.text.contains('c');
        if is_one_of(&words[at], EVALUATORS) || rest.iter().any(takes_text) {
            let parts = rest.iter().filter(|word| !is_option(word) || is_one_of(&words[at], EVALUATORS));
            // An alias has its text after the sign.
            let script = parts.map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ").replacen('=', "= ", 1);
            found.is_opaque |= rest.iter().any(is_variable);
            self.look_into(&script, found, depth + 1);
        } else {
            // Without a script to run, a shell takes its commands from a pipe.
            found.is_opaque |= rest.iter().all(|word| is_option(&word));
        }
    }

    /// The words of one command, less its redirections. What they substitute is looked into.
    fn words(&mut self, tokens: &[Token], found: &mut Command, depth: usize) -> Vec<Word> {
        let (mut words, mut is_target): (Vec<Word>, _) = (Vec::new(), false);
        for (at, token) in tokens.iter().enumerate() {
            let Token::Word(written, place) = token else {
                is_target = true;
                continue;
            };
            // A number or `{name}` that touches a redirection is its file descriptor, wherever that stands.
            let is_descriptor = written.chars().all(|c| c.is_ascii_digit())
                || written.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).is_some_and(is_name);
            let touches =
                matches!(tokens.get(at + 1), Some(Token::Operator(_, sign)) if place.end.index == sign.start.index);
            if is_descriptor && touches && !is_target {
                continue;
            }
            let literal = read::literal(written);
            if literal.is_none() && (written.contains("$(") || written.contains('`')) {
                let inner = read::substitutions(written);
                found.is_opaque |= inner.is_empty() || written.contains("${") || written.contains("$((");
                inner.iter().for_each(|script| self.look_into(script, found, depth + 1));
            }
            let word = Word {
                is_literal: literal.is_some(),
                text: literal.unwrap_or_else(|| brush_parser::unquote_str(written)),
            };
            if std::mem::take(&mut is_target) { self.arguments.push(word.text) } else { words.push(word) }
        }
        words
    }
}

fn bounded_tokens(text: &str) -> Option<Vec<Token>> {
    read::tokens(text.trim()).filter(|tokens| tokens.len() <= MAX_WORDS)
}

fn commands(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.split(read::ends_command).filter(|command| !command.is_empty())
}

fn is_one_of(word: &Word, programs: &[&str]) -> bool {
    word.text.rsplit('/').next().is_some_and(|name| programs.contains(&name))
}

fn is_name(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains(['/', '$', '`', ' ']))
}

/// The line with every word quoted, and the words of each command, if it is only literal words in sequence.
fn plain(tokens: &[Token]) -> Option<(String, Vec<Vec<String>>)> {
    let (mut script, mut all) = (Vec::new(), vec![Vec::new()]);
    for token in tokens {
        match token {
            Token::Word(written, _) => {
                let (word, words) = (read::literal(written)?, all.last_mut()?);
                let is_syntax = word.contains('=') || word == "time" || KEYWORDS.contains(&word.as_str());
                if words.is_empty() && is_syntax {
                    return None;
                }
                script.push(shlex::try_quote(&word).ok()?.into_owned());
                words.push(word);
            }
            Token::Operator(operator, _) if read::SEQUENCING.contains(&operator.as_str()) => {
                script.push(operator.clone());
                all.push(Vec::new());
            }
            Token::Operator(..) => return None,
        }
    }
    all.retain(|words| !words.is_empty());
    Some((script.join(" "), all))
}
