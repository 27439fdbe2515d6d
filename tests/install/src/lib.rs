mod case;

#[unsafe(no_mangle)]
extern "C" fn run() -> i32 {
    case::run().into()
}
