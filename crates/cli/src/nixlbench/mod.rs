//! The dialect of nixlbench: its command line turned into our settings, and our rows into its text.

mod banner;
mod config;
mod files;
mod flags;
mod help;
mod options;
pub(crate) mod progress;
mod rules;
mod run_flags;
mod scope;
mod signals;
mod syntax;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod translate;
mod withdrawal;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

pub(crate) use self::banner::banner;
pub(crate) use self::files::{ProvidedFiles, changes_to_user_data};
use self::flags::Vocabulary;
use self::options::Options;
pub(crate) use self::signals::exit_on_second_signal;
use self::syntax::Wish;
pub(crate) use self::translate::Translation;
pub(crate) use self::withdrawal::meeting_of;

/// Of the subcommand, and of a link to this program that implies it.
pub(crate) const NAME: &str = "nixlbench";

/// What a command line asks for.
pub(crate) enum Request {
    Help(String),
    Version,
    Benchmark(Benchmark),
}

/// A command line that has passed nixlbench's rules.
pub(crate) struct Benchmark {
    options: Options,
    /// The lines with which nixlbench announces what it has changed or assumed.
    pub(crate) announcements: Vec<String>,
    /// Ours, which must stay out of stdout.
    pub(crate) warnings: Vec<String>,
}

/// The words that are meant for the dialect, if the program was called in it.
pub(crate) fn words_of(arguments: &[OsString]) -> Option<&[OsString]> {
    match arguments {
        [program, words @ ..] if Path::new(program).file_name()? == NAME => Some(words),
        [_, subcommand, words @ ..] if subcommand == NAME => Some(words),
        _ => None,
    }
}

pub(crate) fn read(words: &[OsString]) -> Result<Request> {
    let (vocabulary, mut warnings) = (Vocabulary::new(), Vec::new());
    let given = match syntax::read(words, &vocabulary, &mut warnings)? {
        Wish::Help => return Ok(Request::Help(help::text(&vocabulary))),
        Wish::Version => return Ok(Request::Version),
        Wish::Flags(given) => given,
    };
    let from_file = config::read(&given, &vocabulary, &mut warnings)?;
    let mut options = Options::new(from_file.into_iter().chain(given))?;
    warnings.extend(scope::warnings(&options));
    let announcements = rules::apply(&mut options)?;
    warnings.extend(table::corrections(&options));
    Ok(Request::Benchmark(Benchmark { options, announcements, warnings }))
}
