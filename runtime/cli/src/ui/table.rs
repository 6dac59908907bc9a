//! Columns of styled text, aligned by their width on screen and wrapped to fit it.

use super::Text;

const GAP: usize = 2;
/// Narrower than this, a wrapped column is harder to read than an overlong line.
const NARROWEST: usize = 12;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<Text>>,
}

impl Table {
    /// A table with a heading; `Table::default()` has none, for a list of names and values.
    pub fn new<'a>(heading: impl IntoIterator<Item = &'a str>) -> Self {
        Self { rows: vec![heading.into_iter().map(|title| Text::new().bold(title)).collect()] }
    }

    pub fn row<T: Into<Text>>(&mut self, cells: impl IntoIterator<Item = T>) -> &mut Self {
        self.rows.push(cells.into_iter().map(Into::into).collect());
        self
    }

    pub fn lines(&self, width: Option<usize>) -> Vec<Text> {
        let widths = self.widths(width);
        let mut lines = Vec::new();
        for row in &self.rows {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| cell.wrap(width)).collect();
            for index in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let (mut line, mut owed) = (Text::new(), 0);
                for (cell, width) in cells.iter().zip(&widths) {
                    match cell.get(index).filter(|part| !part.is_empty()) {
                        Some(part) => {
                            line = line.plain(" ".repeat(owed)).append(part);
                            owed = width.saturating_sub(part.width()) + GAP;
                        }
                        None => owed += width + GAP,
                    }
                }
                lines.push(line);
            }
        }
        lines
    }

    /// Takes what is too much from the widest columns.
    fn widths(&self, available: Option<usize>) -> Vec<usize> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column| self.rows.iter().filter_map(|row| row.get(column)).map(Text::width).max().unwrap_or(0);
        let natural: Vec<usize> = (0..columns).map(widest).collect();
        let Some(available) = available else { return natural };
        let fits = |cap: &usize| natural.iter().map(|width| width.min(cap) + GAP).sum::<usize>() <= available + GAP;
        let cap = (NARROWEST..=available).rev().find(fits).unwrap_or(NARROWEST);
        natural.into_iter().map(|width| width.min(cap)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_column_wraps_and_wide_characters_align() {
        let mut table = Table::new(["ID", "WHAT"]);
        table.row(["你好", "reads the session and writes it"]).row(["a", ""]);
        let lines: Vec<_> = table.lines(Some(24)).iter().map(Text::to_string).collect();
        assert_eq!(lines, ["ID    WHAT", "你好  reads the session", "      and writes it", "a"]);
    }
}
