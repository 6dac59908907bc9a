//! Which replies are sent as rich messages, whose Markdown Telegram reads by itself.

use pulldown_cmark::{Event, Options, Parser, Tag};

const HARMLESS_TAGS: [&str; 5] = ["<details>", "<details open>", "</details>", "<summary>", "</summary>"];

/// Whether a reply has something that only a rich message can show, and nothing that would act there.
pub fn suits(markdown: &str) -> bool {
    let options = Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS | Options::ENABLE_MATH;
    let mut gains = false;
    for event in Parser::new_ext(markdown, options) {
        match event {
            Event::Start(Tag::Table(_)) | Event::TaskListMarker(_) | Event::DisplayMath(_) => gains = true,
            Event::Html(html) if html.contains("<details") => gains = true,
            Event::Start(Tag::Link { dest_url: url, .. })
                if !url.starts_with("https://") && !url.starts_with("http://") =>
            {
                return false;
            }
            _ => {}
        }
    }
    gains && !may_act(markdown)
}

/// Telegram fetches an image's address, and makes mentions and embeds of `tg:` links and HTML. Its parser may not
/// agree with ours on where code or a link is, so all of the text is searched.
fn may_act(markdown: &str) -> bool {
    let opens_tag = |(at, _): (usize, &str)| {
        let rest = &markdown[at..];
        rest[1..].starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c))
            && !HARMLESS_TAGS.iter().any(|tag| rest.starts_with(tag))
    };
    let text = markdown.to_ascii_lowercase();
    ["![", "tg:", "tg\\:", "&#", "&colon"].iter().any(|mark| text.contains(mark))
        || markdown.match_indices('<').any(opens_tag)
}
