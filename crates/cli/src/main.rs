//! The `lanebench` program. It uses only the engine's public API.

// Each module imports only those above it.
mod settings;

mod result;

mod plan;

mod report;

mod workload;

mod storage;

mod worker;

mod measure;

mod rank;

mod group;

mod method;

mod conformance;

mod nixlbench;

mod command;

use std::process::ExitCode;

use command::{CommandLine, Failure};

fn main() -> ExitCode {
    // SAFETY: the process has no other thread yet.
    unsafe { lanebench_engine::prepare_process() };

    let arguments: Vec<_> = std::env::args_os().collect();
    let command_line = CommandLine::read(&arguments).unwrap_or_else(|usage| {
        let _ = usage.print();
        if usage.use_stderr() {
            command::withdraw_unparsed(&arguments);
        }
        std::process::exit(usage.exit_code())
    });
    let (status, message) = match command_line.execute() {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Told) => return ExitCode::FAILURE,
        Err(Failure::Failed(error)) => (1, format!("{error:#}{}", group::remedy(&error))),
        Err(Failure::Usage(error)) => (2, format!("{error:#}")),
        Err(Failure::Interrupted) => (130, "interrupted".into()),
    };
    report::complain(&message);
    ExitCode::from(status)
}
