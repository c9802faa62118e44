//! The words of a `fail` rule.

use super::error::Problem;

const VERBS: [&str; 24] = [
    "verb.alloc-pd",
    "verb.dealloc-pd",
    "verb.reg-mr",
    "verb.dereg-mr",
    "verb.alloc-mw",
    "verb.dealloc-mw",
    "verb.create-cq",
    "verb.resize-cq",
    "verb.destroy-cq",
    "verb.create-qp",
    "verb.modify-qp",
    "verb.query-qp",
    "verb.destroy-qp",
    "verb.create-srq",
    "verb.modify-srq",
    "verb.destroy-srq",
    "verb.create-ah",
    "verb.destroy-ah",
    "verb.attach-mcast",
    "verb.detach-mcast",
    "verb.post-send",
    "verb.post-recv",
    "verb.query-device",
    "verb.query-port",
];

const ERRNOS: [&str; 13] = [
    "EPERM",
    "ENOENT",
    "EINTR",
    "EIO",
    "EAGAIN",
    "ENOMEM",
    "EACCES",
    "EFAULT",
    "EBUSY",
    "ENODEV",
    "EINVAL",
    "EOPNOTSUPP",
    "ETIMEDOUT",
];

pub(super) fn verb(text: &str) -> Result<(), Problem> {
    one_of("a verb", &VERBS, text)
}

pub(super) fn errno(text: &str) -> Result<(), Problem> {
    one_of("an errno that a verb returns", &ERRNOS, text)
}

fn one_of(what: &str, words: &[&'static str], text: &str) -> Result<(), Problem> {
    if words.contains(&text) {
        Ok(())
    } else {
        Err(Problem::unknown(what, text, words))
    }
}
