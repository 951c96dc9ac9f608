//! `wheels.c` in Rust.

use std::hint::black_box;

const RIGHT: [u8; 4] = [0x5a, 0xc3, 0x1e, 0x97];

#[inline(never)]
fn click(clicks: &mut usize) {
    *clicks = black_box(*clicks + 1);
}

#[unsafe(no_mangle)]
pub extern "C" fn try_wheels(positions: &[u8; 4]) {
    let (wheels, mut clicks) = (black_box(env!("WHEELS")).parse().unwrap(), 0);
    for wheel in 0..wheels {
        if positions[black_box(wheel)] == RIGHT[black_box(wheel)] {
            click(&mut clicks);
        }
    }
    assert!(clicks < wheels);
}
