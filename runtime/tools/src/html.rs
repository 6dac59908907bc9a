//! HTML from a stranger, as text.

use std::io::{self, Read};
use std::time::Instant;

use html2text::config::Config;
use html2text::render::{RichAnnotation, TextDecorator};

/// Browsers stop nesting at the same depth.
const DEEPEST_ELEMENT: usize = 512;
/// Wide enough that a paragraph is seldom broken.
const COLUMNS: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub enum HtmlError {
    #[error("nests elements past the limit of {DEEPEST_ELEMENT}")]
    TooDeep,
    #[error("could not be read: {0}")]
    Unreadable(#[from] html2text::Error),
}

pub struct Link {
    pub label: String,
    pub address: String,
}

/// The text, with the addresses of its links as footnotes.
pub(crate) fn with_footnotes(html: &str, deadline: Instant) -> Result<String, HtmlError> {
    let (config, tree) = parse(html2text::config::plain(), html, deadline)?;
    Ok(config.render_to_string(tree, COLUMNS)?)
}

/// The bare text, and its links beside it.
pub fn text_and_links(html: &str, deadline: Instant) -> Result<(String, Vec<Link>), HtmlError> {
    let (config, tree) = parse(html2text::config::rich(), html, deadline)?;
    let (mut text, mut links, mut in_link) = (String::new(), Vec::<Link>::new(), false);
    for line in config.render_to_lines(tree, COLUMNS)? {
        for piece in line.tagged_strings() {
            text.push_str(&piece.s);
            let address = piece.tag.iter().find_map(|tag| match tag {
                RichAnnotation::Link(address) => Some(address),
                _ => None,
            });
            match (address, links.last_mut()) {
                (Some(address), Some(last)) if in_link && last.address == *address => last.label.push_str(&piece.s),
                (Some(address), _) => links.push(Link { label: piece.s.clone(), address: address.clone() }),
                (None, _) => {}
            }
            in_link = address.is_some();
        }
        text.push('\n');
    }
    Ok((text, links))
}

fn parse<D: TextDecorator>(
    config: Config<D>,
    html: &str,
    deadline: Instant,
) -> Result<(Config<D>, html2text::RenderTree), HtmlError> {
    let config = config.raw_mode(true).allow_width_overflow().no_link_wrapping();
    let dom = config.parse_html(Until { bytes: html.as_bytes(), deadline })?;
    // The renderer recurses, so a page could otherwise overflow the host's stack.
    let mut unvisited = vec![(dom.document.clone(), 0)];
    while let Some((node, depth)) = unvisited.pop() {
        if depth > DEEPEST_ELEMENT {
            return Err(HtmlError::TooDeep);
        }
        unvisited.extend(node.children.borrow().iter().map(|child| (child.clone(), depth + 1)));
    }
    let tree = config.dom_to_render_tree(&dom)?;
    Ok((config, tree))
}

/// Parsing HTML is quadratic in its depth, and a thread cannot be stopped from outside, so its input runs dry instead.
struct Until<'a> {
    bytes: &'a [u8],
    deadline: Instant,
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline { Err(io::ErrorKind::TimedOut.into()) } else { self.bytes.read(buffer) }
    }
}
