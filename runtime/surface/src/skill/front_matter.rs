//! A skill's front matter. Skills are shared between many programs, most of which take more than YAML allows.

use std::path::Path;

use serde::Deserialize;

use crate::{Fault, Faults, yaml};

/// The fields that we act on. Any others are allowed, and need not be well formed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FrontMatter {
    pub name: String,
    pub description: String,
    pub category: String,
}

/// A `key: value` line, with the lines that continue it.
struct Entry<'a> {
    key: &'a str,
    /// All that follows the colon.
    value: String,
    line: usize,
}

#[derive(Deserialize)]
struct Field<T> {
    #[serde(default)]
    value: T,
}

impl FrontMatter {
    /// The front matter of `content`, and where the body starts.
    pub(super) fn read(path: &Path, content: &str) -> Result<(Self, usize), Faults> {
        let Some((end, body_start)) = bounds(content) else { return Ok((Self::default(), 0)) };
        let text = &content[..end];
        let front = match (yaml::parse::<Self>(path, text), Self::by_entry(path, text)) {
            // Only the loose reading finds a key in another letter case.
            (Ok(strict), Ok(loose)) => {
                let or = |strict: String, loose| if strict.is_empty() { loose } else { strict };
                Self {
                    name: or(strict.name, loose.name),
                    description: or(strict.description, loose.description),
                    category: or(strict.category, loose.category),
                }
            }
            (Ok(front), Err(_)) | (Err(_), Ok(front)) => front,
            (Err(_), Err(fault)) => return Err(fault.into()),
        };
        Ok((front, body_start))
    }

    /// Reads each field by itself, so that a slip in one cannot spoil another.
    fn by_entry(path: &Path, text: &str) -> Result<Self, Fault> {
        let mut front = Self::default();
        for Entry { key, value, line } in entries(path, text)? {
            let (field, most_items) = match key.to_ascii_lowercase().as_str() {
                "name" => (&mut front.name, 1),
                "category" => (&mut front.category, 1),
                "description" => (&mut front.description, usize::MAX),
                _ => continue,
            };
            let fault = |cause: &str| Fault::new(path, format!("`{key}` {cause}")).line(line);
            let unclosed = || fault("opens a quotation or a list and never closes it").hint("put the value in quotes");
            let value = as_text(&value, most_items).ok_or_else(unclosed)?;
            if !field.is_empty() && *field != value {
                return Err(fault("is given twice").hint("remove one of the two"));
            }
            *field = value;
        }
        Ok(front)
    }
}

/// Where the front matter ends and the body starts. Its first `---` is kept, so that its lines are the file's.
fn bounds(content: &str) -> Option<(usize, usize)> {
    let mut end = 0;
    let lines = content.split_inclusive('\n').map(|line| {
        let start = end;
        end += line.len();
        (start, end, line.trim_end())
    });
    let mut lines = lines.skip_while(|(.., line)| line.is_empty());
    lines.next().filter(|(.., first)| first.trim_start() == "---")?;
    let (mut first_gap, mut has_fields) = (None, None);
    for (start, end, line) in lines {
        match line {
            "---" => return Some((start, end)),
            "" | "..." => _ = first_gap.get_or_insert((start, end)),
            _ => _ = has_fields.get_or_insert(first_gap.is_none() && key_and_value(line).is_some()),
        }
    }
    // Fields that are never closed end with their paragraph.
    first_gap.filter(|_| has_fields == Some(true))
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let key = key.trim_end().trim_matches(['"', '\'']);
    let is_word = key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    (is_word && !value.starts_with("//")).then_some((key, value))
}

fn entries<'a>(path: &Path, text: &'a str) -> Result<Vec<Entry<'a>>, Fault> {
    let (mut entries, mut margin) = (Vec::<Entry<'a>>::new(), None);
    for (whole, line) in text.lines().zip(1..).skip_while(|(line, _)| line.trim() != "---").skip(1) {
        let words = whole.trim_start();
        let indent = whole.len() - words.len();
        let is_outermost = margin.is_none_or(|margin| indent <= margin);
        if words.is_empty() || is_outermost && words.starts_with('#') {
            continue;
        }
        margin.get_or_insert(indent);
        match (key_and_value(words).filter(|_| is_outermost), entries.last_mut()) {
            (Some((key, value)), _) => entries.push(Entry { key, value: value.to_owned(), line }),
            (None, Some(entry)) => entry.value.extend(["\n ", whole]),
            (None, None) => {
                let fault = Fault::new(path, "the front matter should hold lines such as `name: notes`");
                return Err(fault.line(line));
            }
        }
    }
    Ok(entries)
}

/// A value as YAML reads it, else the first items of its list, else its words as they stand.
fn as_text(written: &str, most_items: usize) -> Option<String> {
    let entry = format!("value: {written}");
    if let Ok(Field::<String> { value }) = yaml::parse("", &entry) {
        return Some(value);
    }
    if let Ok(Field::<Vec<String>> { mut value }) = yaml::parse("", &entry) {
        value.truncate(most_items);
        return Some(value.join(", "));
    }
    let words = written.split_whitespace().skip_while(|word| matches!(*word, ">" | ">-" | "|" | "|-"));
    let text = words.collect::<Vec<_>>().join(" ");
    for (open, close) in [('"', '"'), ('\'', '\''), ('[', ']'), ('{', '}')] {
        match text.strip_prefix(open) {
            Some(rest) if !rest.contains(close) => return None,
            Some(rest) if open == close => return Some(rest.strip_suffix(close).unwrap_or(&text).to_owned()),
            _ => {}
        }
    }
    Some(text)
}
