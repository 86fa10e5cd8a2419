//! Aligns cells in columns.

use super::printable;
use super::text::WIDTH;

/// Indented lines, with the first `labels` columns to the left and the others to the right. A cell
/// that is longer than a line sticks out.
pub(crate) fn grid(rows: &[Vec<String>], labels: usize, gap: usize) -> String {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or_default().min(WIDTH)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column < labels { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        format!("  {}\n", cells.collect::<Vec<_>>().join(&" ".repeat(gap)).trim_end())
    };
    rows.iter().map(line).collect()
}
