fn main() {
    loopgate::hooks::run_if_helper();
}
