//! Telling the target's own code from the language runtimes beneath it.

/// File names up to `.so` or a version.
const LIBRARIES: &str = "ld libc libm libmvec libdl librt libpthread libgcc_s libstdc++ libc++ libc++abi libunwind \
    libasan libhwasan liblsan libtsan libubsan libstd";

/// What lies between a bug and its signal in a statically linked C library, without leading
/// underscores. Where a program defines one of these itself, it has the same job.
const C_FUNCTIONS: &str = "abort raise gsignal kill tgkill pthread_kill restore_rt restore start start_thread clone \
    clone3 syscall malloc calloc realloc reallocarray free cfree memalign aligned_alloc posix_memalign \
    malloc_printerr malloc_consolidate munmap_chunk mremap_chunk unlink_chunk sysmalloc int_malloc int_free \
    int_realloc int_memalign get_meta a_crash memcpy memmove mempcpy memset memcmp bcmp memchr memrchr strlen \
    strnlen strcpy stpcpy strncpy strcat strncat strcmp strncmp strchr strchrnul strrchr strstr strdup strndup \
    restore_sigs nontrivial_free alloc_slot enframe printf fprintf vfprintf snprintf vsnprintf sprintf printf_core \
    fwritex libc_start_main_stage2 start_c rust_panic rust_begin_unwind";

/// Prefixes, alike for a function and its variants (`__memcpy_avx_unaligned`).
const PREFIXES: &str = "__libc_ __GI_ __pthread_ __assert __stack_chk_fail __fortify_fail __chk_fail __malloc_ \
    _int_free tcache_ __mem __str __stp __vfprintf __printf _IO_ _dl_ _Unwind_ __cxa_ __cxxabiv1:: __gnu_cxx:: __gxx_ \
    __clang_call_terminate __asan __hwasan __lsan __msan __tsan __ubsan __sanitizer __interceptor_ ___interceptor_ \
    __rust __rdl_ __rg_ std:: core:: alloc:: panic_unwind:: panic_abort:: hashbrown::";

/// Parts of the paths of sources whose functions are inlined into the target's.
const SOURCES: &str = "/library/core/src/ /library/std/src/ /library/alloc/src/ /rust/deps/ /include/c++/ \
    /bits/string_fortified.h /bits/stdio2.h /compiler-rt/lib/ /libsanitizer/";

pub fn is_library(file_name: &str) -> bool {
    let Some((stem, _)) = file_name.split_once(".so") else { return false };
    let name = stem.split('-').next().unwrap_or(stem);
    // `libc-2.31.so` and `libstd-<hash>.so` count; `libc-client.so` does not.
    let suffix = stem[name.len()..].trim_start_matches('-');
    let versioned = name == "ld" || suffix.chars().all(|c| c.is_ascii_hexdigit() || c == '.');
    (versioned && LIBRARIES.split(' ').any(|library| library == name)) || stem.starts_with("libclang_rt.")
}

pub fn is_function(name: &str) -> bool {
    let path = owner(name);
    PREFIXES.split(' ').any(|prefix| path.starts_with(prefix))
        || C_FUNCTIONS.split(' ').any(|function| function == name.trim_start_matches('_'))
        || name.starts_with("operator new")
        || name.starts_with("operator delete")
}

pub fn is_source(path: &str) -> bool {
    SOURCES.split(' ').any(|part| path.contains(part))
}

/// The part of a demangled name that starts with the namespace that defines it.
fn owner(name: &str) -> &str {
    let Some(implementation) = name.strip_prefix('<') else {
        // A C++ template's name starts with its return type.
        let head = &name[..name.find(['<', '(']).unwrap_or(name.len())];
        return &name[head.rfind(' ').map_or(0, |space| space + 1)..];
    };
    // In Rust's `<Type as Trait>::method`, a primitive or generic type leaves the trait to decide.
    let implementation =
        implementation.trim_start_matches(['<', '&']).trim_start_matches("mut ").trim_start_matches("dyn ");
    match implementation.split_once(" as ") {
        Some((implementor, implemented)) if !implementor.contains("::") => implemented,
        _ => implementation,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_their_whole_name() {
        for name in ["libc.so.6", "libc-2.31.so", "ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1", "libstdc++.so.6.0.30"]
        {
            assert!(is_library(name), "{name}");
        }
        for name in ["libcrypto.so.3", "libc-client.so.2007e", "libmount.so.1", "ld", "ldconfig"] {
            assert!(!is_library(name), "{name}");
        }
    }

    #[test]
    fn functions_belong_to_whoever_defines_them() {
        for name in [
            "__memmove_avx_unaligned_erms",
            "_int_free",
            "core::panicking::panic_fmt",
            "<alloc::vec::Vec<T> as core::ops::Index<I>>::index",
            "<usize as core::slice::index::SliceIndex<[T]>>::index",
            "void std::vector<int>::push_back<int>(int&&)",
        ] {
            assert!(is_function(name), "{name}");
        }
        for name in [
            "free_session",
            "abort_transfer",
            "broker::core::run",
            "<broker::Job as core::ops::Drop>::drop",
            "<u32 as broker::Decode>::decode",
            "handle(std::string const&)",
        ] {
            assert!(!is_function(name), "{name}");
        }
    }
}
