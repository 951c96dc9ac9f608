//! The fixed names in the trees of a Rust codec.

/// Defines each constant as the index of its text in `NAMES`.
macro_rules! symbols {
    ($($constant:ident = $text:literal,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($constant),* }
        $(pub const $constant: ipcsnap_message::codec::Symbol = Index::$constant as u32 + 1;)*
        pub const NAMES: &[&str] = &["", $($text),*];
    };
}

pub(crate) use symbols;
