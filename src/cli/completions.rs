//! `dvgate completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;

/// Print a script that completes dvgate's commands and options in a shell
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args, mut commands: clap::Command) -> anyhow::Result<ExitCode> {
    // The library panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut commands, "dvgate", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
