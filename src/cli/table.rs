//! Aligned columns.

use super::term::{self, DIM, Text, paint};
use crate::domain::text::one_line;

/// A row of cells, each anything that becomes [`Text`].
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($crate::cli::term::Text::from($cell)),*] };
}

/// Prints rows under a header on stdout. On a terminal, the last column is cut to fit.
pub fn print(header: &[&str], rows: impl IntoIterator<Item = Vec<Text>>) {
    let header = header.iter().map(|name| paint(DIM, name)).collect();
    let room = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    align(std::iter::once(header).chain(rows).collect(), room).into_iter().for_each(term::out);
}

/// Text that may be long or have line breaks, as one cell.
pub fn cell(text: &str) -> Text {
    one_line(text, 200).into()
}

/// The rows as lines, which fit in `room` columns if they can.
pub fn align(rows: Vec<Vec<Text>>, room: Option<usize>) -> Vec<Text> {
    const NARROWEST: usize = 20;

    let width_of = |column| rows.iter().filter_map(|row| row.get(column)).map(Text::width).max();
    let widths: Vec<usize> = (0..).map_while(width_of).collect();
    let lay_out = |mut row: Vec<Text>| {
        while row.pop_if(|cell| cell.is_empty()).is_some() {}
        let last = row.pop().unwrap_or_default();
        let line = row.into_iter().zip(&widths).fold(Text::default(), |line, (cell, width)| {
            let gap = " ".repeat(width + 2 - cell.width());
            line + cell + gap
        });
        let left = room.map_or(usize::MAX, |room| room.saturating_sub(line.width()).max(NARROWEST));
        line + last.cut(left)
    };
    rows.into_iter().map(lay_out).collect()
}
