//! The lines of a file that come closest to some text which is not in it.

use crate::text::excerpt;

/// Only this many of the wanted lines are compared, which bounds the work on a large file.
const COMPARED_LINES: usize = 12;
const SHOWN_LINES: usize = 40;
const SHOWN_LINE_CHARS: usize = 400;
/// Lines that share less than this of their letters are no help.
const LEAST_LIKENESS: f32 = 0.5;

/// A line as the set of its pairs of neighbouring bytes, spaces and case aside, hashed into bits.
#[derive(Clone, Copy, Default)]
struct Shape([u128; 4]);

impl Shape {
    fn of(line: &str) -> Self {
        let (mut shape, mut last) = (Self::default(), 0);
        for byte in line.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| byte.to_ascii_lowercase()) {
            let bit = u32::from_be_bytes([0, 0, last, byte]).wrapping_mul(0x9e37_79b1) >> 23;
            shape.0[bit as usize / 128] |= 1 << (bit % 128);
            last = byte;
        }
        shape
    }

    fn size(&self) -> u32 {
        self.0.iter().map(|bits| bits.count_ones()).sum()
    }

    fn shared(&self, other: &Self) -> u32 {
        self.0.iter().zip(&other.0).map(|(own, theirs)| (own & theirs).count_ones()).sum()
    }
}

/// Says which lines of `text` are most like `wanted`, and quotes them, unless none is much like it.
pub(super) fn describe(text: &str, wanted: &str) -> Option<String> {
    let is_filled = |line: &&str| !line.trim().is_empty();
    let wanted: Vec<&str> = wanted.lines().filter(is_filled).collect();
    let filled = || text.lines().zip(1_usize..).filter(|(line, _)| is_filled(line));
    let start = closest(filled().map(|(line, _)| line), &wanted)?;
    let found: Vec<(&str, usize)> = filled().skip(start).take(wanted.len()).collect();
    let (first, last) = (found.first()?.1, found.last()?.1);

    let differs = found.iter().zip(&wanted).find(|((line, _), wanted)| !line.contains(**wanted));
    let is_spacing = found.len() == wanted.len()
        && found.iter().zip(&wanted).all(|((line, _), wanted)| squeezed(line).contains(&squeezed(wanted)));
    let difference = match differs {
        _ if is_spacing => "Only the spaces, tabs or blank lines differ. ".to_owned(),
        Some(((_, number), _)) if first < last => format!("The first difference is in line {number}. "),
        _ => String::new(),
    };
    let from = differs.map_or(first, |((_, number), _)| number.saturating_sub(SHOWN_LINES / 2).max(first));
    let to = last.min(from + SHOWN_LINES - 1);
    let place = if from == to { format!("line is {from}") } else { format!("lines are {from} to {to}") };
    let lines = text.lines().skip(from - 1).take(to + 1 - from).map(|line| excerpt(line, SHOWN_LINE_CHARS));
    Some(format!("{difference}The closest {place}:\n{}", lines.collect::<Vec<_>>().join("\n")))
}

/// The index of the line at which `wanted` fits best.
fn closest<'a>(lines: impl Iterator<Item = &'a str>, wanted: &[&str]) -> Option<usize> {
    let wanted: Vec<Shape> = wanted.iter().take(COMPARED_LINES).map(|line| Shape::of(line)).collect();
    let size: u32 = wanted.iter().map(Shape::size).sum();
    let (mut window, mut best) = (std::collections::VecDeque::new(), None::<(f32, usize)>);
    // The empty shapes let the wanted text run past the end of the file.
    let shapes = lines.map(Shape::of).chain(wanted.iter().skip(1).map(|_| Shape::default()));
    for (index, shape) in shapes.enumerate() {
        window.push_back(shape);
        if window.len() < wanted.len() {
            continue;
        }
        let shared: u32 = window.iter().zip(&wanted).map(|(line, wanted)| line.shared(wanted)).sum();
        let extra = window.iter().map(Shape::size).sum::<u32>() - shared;
        // What else the lines hold counts for little, since the wanted text may be a part of a line.
        let likeness = shared as f32 / (size as f32 + extra as f32 / 8.0);
        if likeness > best.map_or(LEAST_LIKENESS, |(likeness, _)| likeness) {
            best = Some((likeness, index + 1 - wanted.len()));
        }
        window.pop_front();
    }
    best.map(|(_, start)| start)
}

fn squeezed(line: &str) -> String {
    line.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn what_is_quoted_is_in_the_file(text in "[ab汉 \t\r\n]{0,60}", wanted in "[ab汉 \t\r\n]{0,20}") {
            if let Some(told) = super::describe(&text, &wanted) {
                proptest::prop_assert!(told.split('\n').skip(1).all(|line| text.contains(line)), "{}", told);
            }
        }
    }
}
