//! Reading shell text with brush-parser, within bounds that keep the parser quick and its stack shallow.

use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, Token, TokenizerOptions};

/// The tokenizer recurses once for each nested expansion.
const MAX_EXPANSIONS: usize = 32;
/// The word parser backtracks, so its time is exponential in the brackets of one word.
const MAX_BRACKETS: usize = 4;

/// The operators that only put one command after another.
pub(super) const SEQUENCING: [&str; 5] = ["|", "&&", "||", ";", "\n"];

/// Whether `token` stands between two commands, as any operator but a redirection does.
pub(super) fn ends_command(token: &Token) -> bool {
    matches!(token, Token::Operator(sign, _) if !sign.contains(['<', '>']))
}

/// The tokens of `script`, or `None` if it is malformed or too involved.
///
/// Here-documents are not read: the tokenizer never returns from some of them.
pub(super) fn tokens(script: &str) -> Option<Vec<Token>> {
    let expansions = script.matches('$').count();
    if script.contains("<<") || expansions > MAX_EXPANSIONS {
        return None;
    }
    let options = TokenizerOptions { enable_extended_globbing: false, ..TokenizerOptions::default() };
    brush_parser::uncached_tokenize_str(script, &options).ok()
}

fn pieces(word: &str) -> Option<Vec<WordPieceWithSource>> {
    let expands = word.contains(['$', '`']);
    let nests = expands && word.matches(['(', '{', '[', '`']).count() > MAX_BRACKETS;
    // The parser panics on a tilde prefix with a very large number, which may also open a parameter's default.
    if nests || word.starts_with('~') || expands && word.contains('~') {
        return None;
    }
    word::parse(word, &ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() }).ok()
}

/// The text that `word` stands for, if the shell would expand nothing in it.
pub(super) fn literal(word: &str) -> Option<String> {
    let mut text = String::new();
    append(&pieces(word)?, false, &mut text)?;
    Some(text)
}

/// Within a word, as in `HEAD~1`, a tilde is expanded only where the value of an assignment could start.
fn expands(unquoted: &str) -> bool {
    unquoted.contains(['*', '?', '[', '{', '$'])
        || unquoted.starts_with('~')
        || unquoted.contains("=~")
        || unquoted.contains(":~")
}

fn append(pieces: &[WordPieceWithSource], quoted: bool, text: &mut String) -> Option<()> {
    for piece in pieces {
        match &piece.piece {
            WordPiece::Text(plain) if quoted || !expands(plain) => text.push_str(plain),
            WordPiece::SingleQuotedText(plain) => text.push_str(plain),
            WordPiece::DoubleQuotedSequence(inner) => append(inner, true, text)?,
            WordPiece::EscapeSequence(escape) => text.push_str(escape.strip_prefix('\\')?),
            _ => return None,
        }
    }
    Some(())
}

/// The commands that `word` substitutes, as in `$(…)`.
pub(super) fn substitutions(word: &str) -> Vec<String> {
    if !word.contains("$(") && !word.contains('`') {
        return Vec::new();
    }
    let mut pending = pieces(word).unwrap_or_default();
    let mut commands = Vec::new();
    while let Some(piece) = pending.pop() {
        match piece.piece {
            WordPiece::CommandSubstitution(inner) | WordPiece::BackquotedCommandSubstitution(inner) => {
                commands.push(inner);
            }
            WordPiece::DoubleQuotedSequence(inner) => pending.extend(inner),
            _ => {}
        }
    }
    commands
}
