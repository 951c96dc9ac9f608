//! The kernel's x86-64 interface. Each constant is tested against the kernel's headers.

/// Declares constants, and a test that holds each against its namesake in `$source`.
macro_rules! constants {
    ($test:ident, $source:path, $type:ty: $($name:ident = $value:expr),* $(,)?) => {
        $(pub const $name: $type = $value;)*

        #[test]
        fn $test() {
            use $source as source;
            $(assert_eq!($name, source::$name as $type, stringify!($name));)*
        }
    };
}

mod constants;
pub mod errno;
mod stat;

pub use constants::*;
pub use errno::Errno;
pub use stat::Stat;

pub const PAGE: u64 = 4096;
pub const SECOND: u64 = 1_000_000_000;

pub type Result<T> = core::result::Result<T, Errno>;

/// `None` past the end of the address space.
pub fn page_ceiling(value: u64) -> Option<u64> {
    value.checked_next_multiple_of(PAGE)
}
