//! The program behind `./x interop`.

use std::process::ExitCode;

use clap::Parser;
use rockfall_tests::interop::survey::Survey;

fn main() -> ExitCode {
    match Survey::parse().run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(3)
        }
    }
}
