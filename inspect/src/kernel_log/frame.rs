//! Stack frames, as the kernel prints them.

/// The function of a line such as `[<0>] cm_destroy_id+0x1f0/0x610 [ib_cm]`.
///
/// A line that starts with `?` is an address that the unwinder only found lying on the stack.
pub(super) fn function(line: &str) -> Option<&str> {
    let mut line = line.trim_start();
    if line.starts_with("[<") {
        line = line.split_once(">]")?.1.trim_start();
    }
    let (name, offset) = line.split_once("+0x")?;
    let is_symbol = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    (!name.is_empty() && name.chars().all(is_symbol) && offset.contains("/0x")).then_some(name)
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
