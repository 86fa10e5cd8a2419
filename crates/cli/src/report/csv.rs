//! Writes records as CSV.

use anyhow::Result;
use serde_json::Value;

use super::printable;
use crate::result::Document;

pub(super) fn render<D: Document>(document: &D) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(D::COLUMNS.iter().map(|(heading, _)| heading).chain(D::PART_HEADINGS))?;
    for record in document.records() {
        let common = Vec::from_iter(D::COLUMNS.iter().map(|(_, value)| cell(value(record))));
        let mut parts = D::parts(record);
        if parts.is_empty() {
            parts.push(vec![Value::Null; D::PART_HEADINGS.len()]);
        }
        for part in parts {
            writer.write_record(common.iter().cloned().chain(part.into_iter().map(cell)))?;
        }
    }
    Ok(writer.into_inner()?)
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run these as formulas.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(&text))
        }
        Value::String(text) => printable(&text),
        other => other.to_string(),
    }
}
