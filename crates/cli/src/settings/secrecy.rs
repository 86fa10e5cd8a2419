//! Tells which of the user's words are secrets, and keeps them out of messages.

const HIDDEN: &str = "(hidden)";
/// A name that has one of these anywhere is that of a secret.
const PARTS: [&str; 14] = [
    "key",
    "secret",
    "token",
    "passw",
    "passphrase",
    "pwd",
    "cred",
    "auth",
    "bearer",
    "cookie",
    "signature",
    "private",
    "connection_string",
    "account_url",
];
/// These count only as whole words, since `bypass` and `pinned` are harmless.
const WORDS: [&str; 8] = ["pass", "pw", "pin", "psk", "sas", "sig", "jwt", "otp"];

pub(super) fn names_a_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    PARTS.iter().any(|part| name.contains(part))
        || name.split(|it: char| !it.is_alphabetic()).any(|word| WORDS.contains(&word))
}

/// Whether a value has a password or an access signature within it, as an address may, or a list
/// such as `user=a;pwd=b`.
pub(crate) fn holds_a_secret(value: &str) -> bool {
    without_secrets(value).contains(HIDDEN)
        || value.rsplit_once('=').is_some_and(|(names, _)| names_a_secret(names))
}

/// A message may quote an address, with a password before the host or a signature in the query,
/// or a stray parameter.
pub(crate) fn without_secrets(message: &str) -> String {
    let lines = message
        .split('\n')
        .map(|line| without_parameter(&without_queries(&without_passwords(line))));
    Vec::from_iter(lines).join("\n")
}

fn ends_a_word(letter: char) -> bool {
    letter.is_whitespace() || "\"'".contains(letter)
}

/// A password may hold any character, so in a URL it reaches to the line's last `@`.
fn without_passwords(line: &str) -> String {
    let Some((before, host)) = line.rsplit_once('@') else { return line.into() };
    let word = before.rsplit(ends_a_word).next().unwrap_or_default();
    let start = match (before.find("://"), word.split_once(':')) {
        (Some(scheme_end), _) => scheme_end + "://".len(),
        (None, Some((_, password))) if !password.is_empty() => before.len() - word.len(),
        _ => return line.into(),
    };
    format!("{}{HIDDEN}@{host}", &before[..start])
}

/// The parser of flags quotes a word that it did not expect, as in `'pwd=...'`.
fn without_parameter(line: &str) -> String {
    let hidden = || {
        let (before, quoted) = line.split_once(" '")?;
        let (word, after) = quoted.rsplit_once('\'')?;
        let (name, _) = word.split_once('=')?;
        let is_secret = !name.contains(ends_a_word) && names_a_secret(name);
        is_secret.then(|| format!("{before} '{name}={HIDDEN}'{after}"))
    };
    hidden().unwrap_or_else(|| line.into())
}

fn without_queries(line: &str) -> String {
    let words = line.split_inclusive(ends_a_word).map(|word| match word.split_once('?') {
        Some((address, query)) if address.contains("://") => {
            format!("{address}?{HIDDEN}{}", query.trim_start_matches(|it| !ends_a_word(it)))
        }
        _ => word.into(),
    });
    words.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_its_secrets_and_nothing_else() {
        for (message, shown) in [
            ("a is \"http://me:p w@/d@host:1\": no", "a is \"http://(hidden)@host:1\": no"),
            ("value 'me:pw@host:1' for\n--peer", "value '(hidden)@host:1' for\n--peer"),
            ("'https://host/a?sig=b' failed", "'https://host/a?(hidden)' failed"),
            ("argument 'pwd=a 'b' found", "argument 'pwd=(hidden)' found"),
        ] {
            assert_eq!(without_secrets(message), shown);
        }
        for harmless in ["http://host:1/a", "/run/user@0: why?", "unix:@name", "mode=bypass"] {
            assert!(!holds_a_secret(harmless) && without_secrets(harmless) == harmless);
        }
    }
}
