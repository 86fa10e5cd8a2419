//! Makes text from devices, hosts and peers fit for a terminal.

/// No line of a table is longer.
pub(super) const WIDTH: usize = 100;

/// Control characters, and those that change the direction of the text around them.
pub(super) fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with escapes such as `\n` for whatever a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Printable lines, broken between words, with all but the first indented.
pub(super) fn paragraph(text: &str) -> String {
    wrap("", "  ", text)
}

/// A paragraph that starts after `label`, and stays to the right of it.
pub(crate) fn indented(label: &str, text: &str) -> String {
    wrap(label, &" ".repeat(label.chars().count()), text)
}

fn wrap(first: &str, others: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace().map(printable) {
        match lines.last_mut() {
            None => lines.push(format!("{first}{word}")),
            Some(line) if line.chars().count() + 1 + word.chars().count() <= WIDTH => {
                line.push(' ');
                line.push_str(&word);
            }
            Some(_) => lines.push(format!("{others}{word}")),
        }
    }
    lines.join("\n") + "\n"
}
