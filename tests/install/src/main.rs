mod case;

fn main() -> std::process::ExitCode {
    case::run().into()
}
