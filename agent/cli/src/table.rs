//! Columns of text. Cells may come from other nodes and users, so none can steer the terminal.

use std::fmt;

use sord_profiles::Text;

#[derive(Debug, Default)]
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub(crate) fn new<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let mut table = Self::default();
        table.row(header);
        rows.into_iter().for_each(|cells| table.row(cells));
        table
    }

    pub(crate) fn row<const N: usize>(&mut self, cells: [impl AsRef<str>; N]) {
        self.0.push(cells.iter().map(|cell| Text::from(cell.as_ref()).to_string()).collect());
    }

    pub(crate) fn without_last(mut self, columns: usize) -> Self {
        self.0.iter_mut().for_each(|row| row.truncate(row.len() - columns));
        self
    }

    /// A name and its value, unless there is none.
    pub(crate) fn field(&mut self, name: &str, value: impl Into<Option<String>>) {
        if let Some(value) = value.into().filter(|value| !value.is_empty()) {
            self.row([name, &value]);
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.0.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.0.first().map_or(0, Vec::len)).map(width).collect();
        for row in &self.0 {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line += cell;
                line += &" ".repeat(width - cell.chars().count() + 2);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A cell for a value that may be absent.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_escapes_stay_text() {
        let table = Table::new(["JOB", "NAME"], [["é".into(), "\x1b[2J\nx".into()]]);
        assert_eq!(table.to_string(), "JOB  NAME\né    \\u{1b}[2J\\nx\n");
    }
}
