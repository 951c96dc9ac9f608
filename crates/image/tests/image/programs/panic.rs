//! Waits for a line, and panics in silence if it says so.

#[inline(never)]
fn handle(line: &str) -> u8 {
    [1, 2, 3][std::hint::black_box(line.len())]
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    println!("{:x}", handle as *const () as usize);
    for line in std::io::stdin().lines().map_while(Result::ok) {
        println!("{:x}", std::panic::catch_unwind(|| handle(&line)).unwrap_or(0));
    }
}
