//! What dmesg, syslog, the journal and mail put in front of the kernel's own words.

use std::sync::LazyLock;

use regex::Regex;

/// The kernel's own time, with the `[ T123]` or `[ C0]` of `CONFIG_PRINTK_CALLER`.
const STAMP: &str = r"\[ *[0-9]+\.[0-9]{6}\](\[ *[TC][0-9]+\])?";

const WRAPPERS: [&str; 6] = [
    // syslog and the journal
    r"(([^ \[]+ +){0,4}[^ \[]*[0-9](:[0-9]{2}|\.[0-9]{6})[^ ]* )?([^ \[]+ ){0,2}(kernel|vmunix): ?",
    // dmesg -r, and -x
    r"<[0-9]{1,3}>",
    r"kern *:[a-z]+ *: ",
    // dmesg -T and -H
    r"\[( *\+[0-9.]+|[A-Z][a-z]{2}[A-Za-z0-9 ]* [0-9:]{5,8}( [0-9]{4})?)\]",
    // dmesg --time-format iso
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:,.+-]+Z? ",
    // /dev/kmsg
    r"[0-9]+,[0-9]+,[0-9]+,[^; ]*;",
];

static STAMPS: LazyLock<Regex> = LazyLock::new(|| Regex::new(STAMP).expect("it is valid"));
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!("^({}|{STAMP}| )+", WRAPPERS.join("|"));
    Regex::new(&pattern).expect("it is valid")
});

/// The messages on a line. A console that two writers share can put one after the start of another.
pub(super) fn messages(line: &str) -> impl Iterator<Item = &str> {
    let pieces = STAMPS.split(line);
    let bare = pieces.map(|piece| piece[PREFIX.find(piece).map_or(0, |it| it.end())..].trim());
    bare.filter(|message| !message.is_empty())
}

/// Whether the line is marked as the start of a message.
pub(super) fn is_marked(line: &str) -> bool {
    STAMPS.is_match(line)
        || PREFIX
            .find(line)
            .is_some_and(|it| !it.as_str().trim().is_empty())
}
