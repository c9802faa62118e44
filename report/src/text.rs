//! Makes text from a file or a peer safe for a terminal, and lines up columns.

/// A longer cell shifts the rest of its own row, and does not widen the column.
const MAX_COLUMN_WIDTH: usize = 200;

/// Whether this is a control character other than newline and tab, or changes text direction.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() && c != '\n' && c != '\t'
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each character that a terminal would act on with U+FFFD. Keeps newlines and tabs.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}

/// Like [`printable`], for a table or a list, in which a newline would look like another row.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// Rows with their columns lined up.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        let widest = cells.map(|cell| cell.chars().count()).max();
        widest.unwrap_or(0).min(MAX_COLUMN_WIDTH)
    };
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths = Vec::from_iter((0..count).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let cells = cells.map(|(cell, &width)| format!("{cell:width$}  "));
        one_line(cells.collect::<String>().trim_end()) + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_of_any_length_and_content_keeps_to_its_row() {
        let long = "x".repeat(70_000);
        let rows = [["a\nb", "c"], [&long, "d"]].map(|row| row.map(String::from).to_vec());
        let expected = format!("{:MAX_COLUMN_WIDTH$}  c\n{long}  d\n", "a b");
        assert!(columns(&rows) == expected);
    }
}
