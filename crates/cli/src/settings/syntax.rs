//! The rules of the command line, applied to every subcommand in one place.

use std::any::TypeId;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, Parser};

use super::secrecy::without_secrets;
use super::{NIXL, NIXL_PLUGINS, config};

/// Parses a command line, program name first, together with the config file that it names.
///
/// # Errors
/// Bad usage, and requests for help: [`clap::Error::exit`] does the right thing with each.
pub(crate) fn parse<C: Parser>(
    words: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<C, clap::Error> {
    parse_words(words.into_iter().map(Into::into).collect()).map_err(|error| {
        let text = error.to_string();
        match without_secrets(&text) {
            shown if shown == text || !error.use_stderr() => error,
            shown => clap::Error::raw(error.kind(), shown.trim_start_matches("error: ")),
        }
    })
}

fn parse_words<C: Parser>(mut words: Vec<OsString>) -> Result<C, clap::Error> {
    words.iter_mut().take_while(|word| *word != "--").for_each(respell);

    let command = with_rules(C::command());
    let mut matches = command.clone().try_get_matches_from(&words)?;
    if let Some((name, flags)) = matches.subcommand()
        && let Ok(Some(path)) = flags.try_get_one::<PathBuf>(config::FLAG)
        && let Some(subcommand) = command.find_subcommand(name)
        && let Some(position) = words.iter().skip(1).position(|word| word == name)
    {
        let from_file = config::read(path, subcommand)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")))?;
        // The file's flags come first, so that those of the command line win.
        words.splice(position + 2..position + 2, from_file.into_iter().map(OsString::from));
        matches = command.try_get_matches_from(words)?;
    }
    C::from_arg_matches_mut(&mut matches)
}

/// Turns the dashes within a flag's name into underscores.
fn respell(word: &mut OsString) {
    let mut bytes = std::mem::take(word).into_vec();
    if let [b'-', b'-', rest @ ..] = bytes.as_mut_slice() {
        let name = rest.iter_mut().take_while(|byte| **byte != b'=');
        name.filter(|byte| **byte == b'-').for_each(|dash| *dash = b'_');
    }
    *word = OsString::from_vec(bytes);
}

fn with_rules(command: Command) -> Command {
    let has_operands = command.get_positionals().next().is_some() || command.has_subcommands();
    [NIXL, NIXL_PLUGINS]
        .into_iter()
        .fold(command, listing_last)
        .args_override_self(true)
        .max_term_width(100)
        .mut_args(|flag| flag_with_rules(flag, has_operands))
        .mut_subcommands(with_rules)
}

/// The help has its headings in the order of their first flags, and a changed flag goes to the end.
fn listing_last(command: Command, heading: &str) -> Command {
    let flags = command.get_arguments().filter(|flag| flag.get_help_heading() == Some(heading));
    let ids = Vec::from_iter(flags.map(|flag| flag.get_id().clone()));
    ids.iter().fold(command, |command, id| command.mut_arg(id, |flag| flag))
}

fn flag_with_rules(flag: Arg, has_operands: bool) -> Arg {
    let Some(name) = flag.get_long().map(|name| name.replace('-', "_")) else { return flag };
    let flag = flag.long(name);
    if flag.get_value_parser().type_id() == TypeId::of::<bool>() {
        switch(flag, has_operands)
    } else if flag.get_action().takes_values() {
        // A negative number reaches the flag's own parser, which has the better message.
        flag.ignore_case(true).allow_negative_numbers(true)
    } else {
        flag
    }
}

/// Lets a Boolean flag stand alone or take a value. Beside operands, the value needs its `=`.
fn switch(flag: Arg, has_operands: bool) -> Arg {
    let off_by_default = flag.get_default_values().is_empty();
    let flag = if off_by_default { flag.default_value("false") } else { flag };
    flag.action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(has_operands)
        .default_missing_value("true")
        .hide_default_value(off_by_default)
        .hide_possible_values(true)
}
