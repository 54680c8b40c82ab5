//! CSV that a spreadsheet opens as plain data.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::json;

use super::text;

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// The rows as RFC 4180 lines.
pub fn rows(rows: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>) -> Vec<u8> {
    let mut format = csv::WriterBuilder::new();
    // Quoting all text keeps a cell whole where the list separator is a semicolon or a tab.
    format.flexible(true).terminator(csv::Terminator::CRLF).quote_style(csv::QuoteStyle::NonNumeric);
    let mut writer = format.from_writer(Vec::new());
    for row in rows {
        let cells = row.into_iter().map(|cell| inert(cell.as_ref()).into_owned());
        writer.write_record(cells).expect("writing to memory cannot fail");
    }
    writer.into_inner().expect("writing to memory cannot fail")
}

/// The fields of `record` that `columns` name. A null is an empty cell.
pub fn cells<const N: usize>(record: &impl Serialize, columns: [&str; N]) -> [String; N] {
    let fields = json!(record);
    columns.map(|column| if fields[column].is_null() { String::new() } else { text::of_value(&fields[column]).into() })
}

/// An apostrophe keeps text from being taken for a formula.
fn inert(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.starts_with(['\t', '\r', '\n'])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula && !cell.parse().is_ok_and(f64::is_finite) { format!("'{cell}").into() } else { cell.into() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        let written = super::rows([["=1+1", " @x", "-2.5", "-rf", "a;=\"b\"\n"]]);
        assert_eq!(String::from_utf8_lossy(&written), "\"'=1+1\",\"' @x\",-2.5,\"'-rf\",\"a;=\"\"b\"\"\n\"\r\n");
    }
}
