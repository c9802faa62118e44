//! Removes the escapes and markup that terminals, mail, Markdown, HTML and JSON add to a line.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::kernel_log::regex;

/// A pattern with one capture group, and its replacement. `None` means the text of the group.
type Replacement = (&'static str, Option<&'static str>);

#[rustfmt::skip]
const ANY_LINE: [Replacement; 7] = [
    // Colours, also as `cat -v`, rsyslog and JSON show them.
    (r"(\x1b|\^\[|#033|\\e|\\033|\\x1b|\\u001b)\[[0-9;]*[A-Za-z]", Some("")),
    // The marks of quoting in a mail, and Markdown's emphasis.
    (r"(^(?: ?(?:>|&gt;))+ ?|\*\*|`)", Some("")),
    (r"(\\n|\\x0a|#012|<br ?/?>)", Some("\n")),
    (r"(\t|\u{a0}|\\[rt]|\\x09|#011|&nbsp;|=C2=A0|^=09|^=20|=20$|=09$)", Some(" ")),
    (r"\\([[:punct:]])", None),
    ("(&#43;|&#x2[Bb];)", Some("+")),
    ("(=3D)", Some("=")),
];
const TAG: &str = "(</?(?:b|code|div|em|i|p|pre|span|strong|td|tr|tt)(?: [^<>]*)?>)";
const HTML: [Replacement; 5] = [
    (TAG, Some("")),
    ("(&lt;)", Some("<")),
    ("(&gt;)", Some(">")),
    ("(&amp;)", Some("&")),
    ("(&quot;)", Some("\"")),
];

struct Replacer {
    rules: &'static [Replacement],
    any: Regex,
}

impl Replacer {
    fn new(rules: &'static [Replacement]) -> Self {
        let patterns = Vec::from_iter(rules.iter().map(|(pattern, _)| *pattern));
        let any = regex(&patterns.join("|"));
        Self { rules, any }
    }

    fn apply<'a>(&self, line: &'a str) -> Cow<'a, str> {
        self.any.replace_all(line, |found: &Captures| {
            let mut groups = found.iter().skip(1).zip(self.rules);
            let plain =
                groups.find_map(|(group, rule)| group.map(|it| rule.1.unwrap_or(it.as_str())));
            plain.unwrap_or_default().to_owned()
        })
    }
}

/// The line without its markup. Escaped line ends are decoded, so it may become several lines.
pub(super) fn remove(line: &str) -> Cow<'_, str> {
    static FOR_ANY_LINE: LazyLock<Replacer> = LazyLock::new(|| Replacer::new(&ANY_LINE));
    static FOR_HTML: LazyLock<Replacer> = LazyLock::new(|| Replacer::new(&HTML));
    let line = FOR_ANY_LINE.apply(line);
    match may_be_html(&line) {
        true => FOR_HTML.apply(&line).into_owned().into(),
        false => line,
    }
}

/// HTML escapes each `<` in its text. So a line with a `<` outside any known tag is plain text.
fn may_be_html(line: &str) -> bool {
    static TAGS: LazyLock<Regex> = LazyLock::new(|| regex(TAG));
    (line.contains('<') || line.contains('&')) && !TAGS.split(line).any(|text| text.contains('<'))
}
