//! Stack frames, as the kernel prints them.

use std::sync::LazyLock;

use regex::Regex;

const SYMBOL: &str = "([A-Za-z_][A-Za-z0-9_.]*)";

static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let forms = [
        // The kernel's. Old ones have addresses, and `:module:`, in front.
        format!(r"^(?:<[A-Z/]+> *)?(?:\[<[0-9a-f]+>\] *)*(?::\w+:)?{SYMBOL}\+0x[0-9a-f]+/0x"),
        // The crash utility's.
        format!(
            r"^(?:#[0-9]+ +\[[0-9a-f]+\] +|\[exception RIP: ){SYMBOL}(?: at [0-9a-f]+|\+[0-9])"
        ),
        // After decode_stacktrace.sh.
        format!(r"^{SYMBOL} \([^ ]+\.[chS]:[0-9]+"),
    ];
    forms.map(|form| Regex::new(&form).expect("it is valid"))
});

/// The function of a line such as `[<0>] cm_destroy_id+0x1f0/0x610 [ib_cm]`.
///
/// A line that starts with `?` is an address that the unwinder only found lying on the stack.
pub(super) fn function(line: &str) -> Option<&str> {
    let found = FORMS
        .iter()
        .find_map(|form| form.captures(line.trim_start()));
    Some(found?.get(1)?.as_str())
}

/// Whether a frame is at its function's first byte, where no call returns to. Kernels that have no
/// `?` show such pointers among the frames.
pub(super) fn is_pointer(line: &str) -> bool {
    line.contains("+0x0/") && line.starts_with("[<ff")
}

/// The functions in the text of `/proc/PID/stack`, innermost first.
pub fn stack_frames(stack: &str) -> Vec<String> {
    let functions = stack.lines().filter_map(function);
    functions.map(str::to_owned).collect()
}

/// Whether `symbol` is `function` or a piece that the compiler made of it (`.cold`, `.isra.0`).
pub fn symbol_is(symbol: &str, function: &str) -> bool {
    symbol
        .strip_prefix(function)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certain_frames_count() {
        assert_eq!(function(" schedule+0x5a/0xd0"), Some("schedule"));
        assert_eq!(function("[<0>] a.cold+0x1/0x2 [ib_cm]"), Some("a.cold"));
        assert_eq!(function(" ? schedule+0x5a/0xd0"), None);
        assert_eq!(function("RSP: 0018:ffffc9000 EFLAGS: 00000246"), None);
        assert_eq!(function("[<"), None);
    }

    #[test]
    fn a_longer_name_is_another_function() {
        assert!(symbol_is("cm_destroy_id.cold", "cm_destroy_id"));
        assert!(!symbol_is("cm_destroy_id_wait_timeout", "cm_destroy_id"));
        assert!(!symbol_is("ib_destroy_cm_id", "cm_id"));
    }
}
