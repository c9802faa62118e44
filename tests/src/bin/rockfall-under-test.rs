//! The `rockfall` command, built in this package so that Cargo rebuilds it for these tests.

fn main() -> std::process::ExitCode {
    rockfall::cli::main()
}
