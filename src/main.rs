#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    loopgate::hooks::run_if_helper();
    loopgate::cli::main()
}
