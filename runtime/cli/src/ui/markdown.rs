//! Markdown as lines for a terminal.

use anstyle::Style;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::text::ACCENT;
use super::{Table, Text};

/// Deeper nesting is not indented further, so that there is always room for the text.
const DEEPEST: usize = 8;

pub fn markdown(source: &str, width: usize) -> Vec<Text> {
    let mut page = Page { width, ..Page::default() };
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(source, options).for_each(|event| page.take(event));
    page.end_block();
    page.lines
}

/// What a quote or a list item puts in front of its lines.
struct Margin {
    first: Option<String>,
    rest: String,
}

#[derive(Default)]
struct Page {
    width: usize,
    lines: Vec<Text>,
    /// Whether the last block of code is a diff, which has colours of its own.
    is_diff: bool,
    /// The block being gathered.
    block: Text,
    styles: Vec<Style>,
    margins: Vec<Margin>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    /// Each open link's address, and where its text starts.
    links: Vec<(String, usize)>,
    table: Table,
    row: Vec<Text>,
    wants_gap: bool,
}

impl Page {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Code(code) => self.block.push(self.style().fg_color(ACCENT.get_fg_color()), &code),
            // Models break lines on purpose, and a space would be wrong between Chinese characters.
            Event::SoftBreak | Event::HardBreak => self.block.push(Style::new(), "\n"),
            Event::TaskListMarker(done) => self.block.push(Style::new(), if done { "[x] " } else { "[ ] " }),
            Event::Rule => {
                self.end_block();
                self.emit(Text::new().dim("─".repeat(self.room().min(40))));
                self.wants_gap = true;
            }
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => self.block.push(self.style(), &text),
        }
    }

    fn open(&mut self, tag: Tag) {
        let mut style = self.style();
        match tag {
            Tag::Emphasis => style = style.italic(),
            Tag::Strong | Tag::TableHead => style = style.bold(),
            Tag::Strikethrough => style = style.strikethrough(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.block.as_str().len()));
                style = style.underline();
            }
            Tag::Heading { .. } => {
                self.end_block();
                style = style.bold().underline();
            }
            Tag::BlockQuote(_) => {
                self.end_block();
                self.gap();
                self.margins.push(Margin { first: None, rest: "│ ".into() });
            }
            Tag::List(start) => {
                self.end_block();
                self.lists.push(start);
            }
            Tag::Item => {
                self.gap();
                let bullet = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "• ".into(),
                };
                self.margins.push(Margin { rest: " ".repeat(bullet.chars().count()), first: Some(bullet) });
            }
            Tag::CodeBlock(kind) => {
                self.end_block();
                let language = if let CodeBlockKind::Fenced(language) = &kind { language } else { "" };
                self.is_diff = language == "diff";
                self.emit(Text::new().dim(format_args!("```{language}")));
            }
            _ => self.end_block(),
        }
        self.styles.push(style);
    }

    fn close(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {}
            // The address is always shown, so that a link cannot pass for another.
            TagEnd::Link | TagEnd::Image => {
                if let Some((address, start)) = self.links.pop()
                    && self.block.as_str().get(start..) != Some(&address)
                {
                    self.block.push(super::text::DIM, &format!(" ({address})"));
                }
            }
            TagEnd::TableCell => self.row.push(std::mem::take(&mut self.block)),
            TagEnd::TableHead | TagEnd::TableRow => _ = self.table.row(std::mem::take(&mut self.row)),
            TagEnd::Table => {
                std::mem::take(&mut self.table).lines(Some(self.room())).into_iter().for_each(|line| self.emit(line));
                self.wants_gap = true;
            }
            // Code is left for the terminal to wrap, so that it can be copied.
            TagEnd::CodeBlock => {
                for line in std::mem::take(&mut self.block).as_str().lines() {
                    self.emit(if self.is_diff { Text::diff(line) } else { Text::new().accent(line) });
                }
                self.emit(Text::new().dim("```"));
                self.wants_gap = true;
            }
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_block();
                // A reply such as `42.` is a list with one empty item.
                if self.margins.last().is_some_and(|margin| margin.first.is_some()) {
                    self.emit(Text::new());
                }
                self.margins.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.wants_gap |= self.lists.is_empty();
            }
            _ => {
                self.end_block();
                self.wants_gap = true;
            }
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.margins.iter().take(DEEPEST).map(|margin| margin.rest.chars().count()).sum())
    }

    fn end_block(&mut self) {
        let mut lines = std::mem::take(&mut self.block).wrap(self.room());
        lines.pop_if(|line| line.is_empty());
        lines.into_iter().for_each(|line| self.emit(line));
    }

    fn gap(&mut self) {
        if std::mem::take(&mut self.wants_gap) && !self.lines.is_empty() {
            let margin: String = self.margins.iter().take(DEEPEST).map(|margin| margin.rest.as_str()).collect();
            self.lines.push(Text::new().dim(margin.trim_end()));
        }
    }

    fn emit(&mut self, line: Text) {
        self.gap();
        let margins = self.margins.iter_mut().take(DEEPEST);
        let margin: String = margins.map(|margin| margin.first.take().unwrap_or_else(|| margin.rest.clone())).collect();
        self.lines.push(Text::from(margin).append(&line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(source: &str, width: usize) -> String {
        markdown(source, width).iter().map(|line| format!("{line}\n")).collect()
    }

    #[test]
    fn blocks_are_laid_out_for_the_width() {
        let source = "# Plan\n\n1. **Read** the notes and then some more\n   - 你好\n2. See [docs](https://a.test)\n\n\
                      > quoted\n\n```sh\nls   -l --a-very-long-flag-that-stays\n```\n\n| a | b |\n|---|---|\n| 世界 | 2 |";
        let expected = "Plan\n\n1. Read the notes and then\n   some more\n   • 你好\n2. See docs (https://a.test)\n\n\
                        │ quoted\n\n```sh\nls   -l --a-very-long-flag-that-stays\n```\n\na     b\n世界  2\n";
        assert_eq!(shown(source, 28), expected);
    }

    #[test]
    fn nothing_that_was_written_goes_missing() {
        assert_eq!(shown("42.", 20), "42. \n");
        assert_eq!(shown("a Vec<T> here\n\n<div>\nb\n</div>", 20), "a Vec<T> here\n\n<div>\nb\n</div>\n");
    }

    #[test]
    fn an_entity_cannot_smuggle_a_control_character() {
        assert_eq!(shown("&#27;[2J &#x202e;", 40), "\\u{1b}[2J \\u{202e}\n");
    }

    #[test]
    fn deep_nesting_leaves_room_for_the_text() {
        assert_eq!(
            shown(&format!("{} deep words", ">".repeat(5000)), 40),
            format!("{}deep words\n", "│ ".repeat(DEEPEST))
        );
    }
}
