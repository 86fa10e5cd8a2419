//! `lanebench completions`

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, Args, Command, CommandFactory, ValueEnum, ValueHint};

use super::CommandLine;
use crate::report::Output;
use crate::settings::{OutputOptions, native_names};

#[derive(Args)]
pub(super) struct Completions {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Completions {
    pub(super) fn execute(self) -> Result<()> {
        let shell = match self.shell {
            Shell::Bash => clap_complete::Shell::Bash,
            Shell::Zsh => clap_complete::Shell::Zsh,
            Shell::Fish => clap_complete::Shell::Fish,
        };
        // Not straight to stdout, since the generator panics if a write fails.
        let (command, mut script) = (CommandLine::command(), Vec::new());
        clap_complete::generate(shell, &mut outline(&command), command.get_name(), &mut script);
        Output::open(&OutputOptions::default())?.print(&String::from_utf8(script)?)
    }
}

/// A copy with only what the help shows. The generator would offer hidden parts too, and clap has
/// no way to remove them.
fn outline(command: &Command) -> Command {
    let subcommands = command.get_subcommands().filter(|it| !it.is_hide_set());
    let outline = Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(|it| !it.is_hide_set()).map(outline_of_argument))
        .subcommands(subcommands.map(outline));
    match command.get_version() {
        Some(version) => outline.version(version.to_owned()),
        None => outline,
    }
}

fn outline_of_argument(argument: &Arg) -> Arg {
    let mut outline = Arg::new(argument.get_id())
        .help(argument.get_help().cloned().unwrap_or_default())
        .action(argument.get_action().clone())
        .global(argument.is_global_set());
    if let Some(name) = argument.get_long() {
        outline = outline.long(name.replace('-', "_"));
    }
    if !argument.get_action().takes_values() {
        return outline;
    }
    match (choices(argument), argument.get_value_hint()) {
        (choices, _) if !choices.is_empty() => {
            outline.value_parser(PossibleValuesParser::new(choices))
        }
        // Only for this hint does bash's script keep a name with spaces whole.
        (_, ValueHint::AnyPath) => outline.value_hint(ValueHint::FilePath),
        // With no hint, a shell offers file names.
        _ => outline.value_hint(ValueHint::Other),
    }
}

fn choices(argument: &Arg) -> Vec<PossibleValue> {
    if argument.get_id() != "backend" {
        return argument.get_possible_values();
    }
    // Its parser lists no names, since it takes that of any NIXL plugin too.
    native_names().map(PossibleValue::new).collect()
}
