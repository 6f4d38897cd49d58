fn main() -> std::process::ExitCode {
    tabwire::cli::main()
}
