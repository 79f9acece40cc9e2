//! The `ptrail` command.

fn main() -> std::process::ExitCode {
    ptrail_tools::command::main()
}
