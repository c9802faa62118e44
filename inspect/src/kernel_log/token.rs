//! Finds the tokens of kernel reports anywhere in a message.
//!
//! The caller decides whether to accept a token at its position.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, Match};

use super::FindingKind;
use super::frame::{self, StackFrame};
use super::headline::{HEADLINES, LivePosition};

#[derive(Clone, Copy, Debug)]
pub(super) enum Token<'a> {
    Headline(Headline<'a>),
    /// The line that heads a task's stack in SysRq's list, in a hung-task report or in a debugger.
    Task(TaskLine<'a>),
    /// The line that names the task on the reporting CPU.
    Cpu(TaskLine<'a>),
    /// A worker's queue and work function.
    Workqueue(&'a str),
    /// `Call Trace:`
    TraceStart,
    Frame(StackFrame<'a>),
    /// The function that the instruction pointer is in, as on an `RIP:` line.
    Running(&'a str),
    /// A `?` whose frame was wrapped to the next line.
    NextIsGuess,
    /// A label that is followed, on the next line, by a function that is not a frame.
    NextIsNotFrame,
    /// `</TASK>`
    TraceEnd,
    /// The heading of a stack that is not the report's own: that of an object's allocation, or of
    /// the RCU thread that a stall has starved.
    OtherStack,
    /// The heading of the lock validator's newest dependency, which the reporting task has made.
    NewDependency,
    /// The heading of a CPU's backtrace.
    CpuBacktrace,
    /// The line that is printed instead of an idle CPU's backtrace.
    IdleCpu,
    /// The next CPU is where the starved RCU thread last ran. It need not be the stalled one.
    NextCpuIsOther,
    /// `Modules linked in:`
    Modules,
    /// A line that only the end of an oops has.
    OopsEnd,
    /// `---[ cut here ]---`
    ReportStart,
    /// `---[ end trace`
    ReportEnd,
    /// A line of a person's text, and not of the log. No pattern produces it.
    Prose,
    /// Text without information. It is matched so that no other pattern matches it.
    Ignored,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Headline<'a> {
    pub(super) kind: FindingKind,
    pub(super) title: &'a str,
    pub(super) live: LivePosition,
    /// The headline is part of a person's sentence, so it is a report only if a stack follows.
    pub(super) is_quoted: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TaskLine<'a> {
    /// The whole matched text.
    pub(super) text: &'a str,
    pub(super) name: Option<&'a str>,
    pub(super) pid: Option<u32>,
    pub(super) state: Option<char>,
}

/// A token, and the range of the message that its pattern matched. A title extends past that range.
#[derive(Clone, Debug)]
pub(super) struct TokenMatch<'a> {
    pub(super) token: Token<'a>,
    pub(super) span: Range<usize>,
}

/// The kind of token that a pattern produces.
#[derive(Clone, Copy)]
enum PatternKind {
    Headline(FindingKind, LivePosition),
    Task,
    Cpu,
    Workqueue,
    Frame,
    Plain(Token<'static>),
}

#[rustfmt::skip]
const PATTERNS: [(PatternKind, &str); 22] = [
    (PatternKind::Task, r"\btask:(?<task>.+?) +state:(?<state>[A-Za-z])(?:.*? pid: *(?<pid>[0-9]+))?"),
    // Before 5.9. The columns are the program counter, the free stack, the pid and the parent.
    (PatternKind::Task, concat!(
        r"(?<task>\b[0-9]*[A-Za-z_][\w/:.+@-]*) +(?<state>[DIRSTZt])(?: +running(?: task)?| +[0-9a-f]{8,16})?",
        r" *[0-9]+ +(?<pid>[0-9]+)(?: +[0-9]+\b| *$)"
    )),
    (PatternKind::Task, concat!(
        r"\bPID: (?<pid>[0-9]+) +TASK: [0-9a-fx]+(?: +\[(?<state>[A-Z])\])?",
        r#"(?:.*?COMMAND: (?:"|“)(?<task>.*?)(?:"|”))?"#
    )),
    (PatternKind::Cpu, concat!(
        r"\b(?:CPU: [0-9]+ (?:UID: [0-9]+ )?PID: |Pid: )(?<pid>[0-9]+),? [Cc]omm: +(?<task>.+?)",
        r"(?: +(?:Kdump|Tainted|Not tainted)|$)"
    )),
    (PatternKind::Workqueue, r"\bWorkqueue: +(?<work>[^ ]+(?: [\w.]+)?(?: \([^ ()]+\))?)"),
    (PatternKind::Plain(Token::TraceStart), r"\b(?i:Call Trace)(?: ?:|$)|\bstack backtrace:"),
    (PatternKind::Plain(Token::TraceEnd), r"</TASK>"),
    (PatternKind::Plain(Token::OtherStack), concat!(
        r"\b(?:[Aa]llocated|[Ff]reed) by task [0-9]|\bkfence-#[0-9]+[: ]|\bpage last (?:allocated|free)|",
        r"\b(?:Second to l|L)ast potentially related work creation:|\bUninit was (?:created|stored)|",
        r"(?:\brcu: )?\brcu_[a-z]+ kthread starved for"
    )),
    (PatternKind::Plain(Token::NewDependency), r"-> #0 \("),
    (PatternKind::Plain(Token::CpuBacktrace), r"\bNMI backtrace for cpu [0-9]+$|\bTask dump for CPU [0-9]+:"),
    (PatternKind::Plain(Token::IdleCpu), r"\bNMI backtrace for cpu [0-9]+ skipped.*"),
    (PatternKind::Plain(Token::NextCpuIsOther), r"(?:\brcu: )?\bStack dump where RCU GP kthread last ran:"),
    (PatternKind::Plain(Token::Modules), r"\bModules linked in:"),
    // x86, and then Arm and RISC-V.
    (PatternKind::Plain(Token::OopsEnd), r"\bCR2: [0-9a-f]+$|\bCode: (?:[0-9a-f]{4,8} )+\([0-9a-f]{4,8}\)"),
    (PatternKind::Plain(Token::ReportStart), r"-*\[ cut here \]"),
    (PatternKind::Plain(Token::ReportEnd), r"-*\[ end (?:trace|Kernel panic)[^\]]*"),
    (PatternKind::Plain(Token::NextIsGuess), r"\B\?$"),
    (PatternKind::Plain(Token::NextIsNotFrame), r"\b(?:Last Breaking-Event-Address|Preemption disabled at):"),
    (PatternKind::Plain(Token::Ignored), r"<+/?(?:TASK|IRQ|SOFTIRQ|EOI|EOE|NMI|#DF)>+"),
    // valgrind
    (PatternKind::Plain(Token::Ignored), r"\b(?:at|by) 0x[0-9A-F]+: .*"),
    // With no prefix, these would read like a person's words.
    (PatternKind::Plain(Token::Ignored), r"\bSending NMI from CPU"),
    (PatternKind::Plain(Token::Ignored), r"\bDWARF2 unwinder stuck at.*|\bLeftover inexact backtrace:"),
];

struct Lexer {
    regex: Regex,
    /// Indexed by pattern id.
    kinds: Vec<PatternKind>,
}

static LEXER: LazyLock<Lexer> = LazyLock::new(|| {
    let frames = frame::patterns();
    let headlines =
        HEADLINES.map(|(kind, live, pattern)| (PatternKind::Headline(kind, live), pattern));
    let frames = frames
        .iter()
        .map(|pattern| (PatternKind::Frame, pattern.as_str()));
    let (kinds, patterns): (Vec<_>, Vec<_>) =
        headlines.into_iter().chain(PATTERNS).chain(frames).unzip();
    // The default cache of 2 MiB overflows often on a log with many kinds of report.
    let regex = Regex::builder()
        .configure(Regex::config().hybrid_cache_capacity(8 << 20))
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .build_many(&patterns)
        .expect("the patterns are valid");
    Lexer { regex, kinds }
});

/// The tokens of a message, from left to right. The message must have no trailing space.
pub(super) fn scan(message: &str) -> Vec<TokenMatch<'_>> {
    let matches = LEXER.regex.find_iter(message);
    let mut matches = matches
        .filter_map(|it| token_of_match(message, it))
        .peekable();
    let mut tokens = Vec::new();
    while let Some(mut found) = matches.next() {
        if let Token::Headline(headline) = &mut found.token {
            // A title may name a function or quote another headline. It extends to the end of the
            // message, unless the log has lost its line breaks.
            while matches.next_if(|it| !ends_a_title(&it.token)).is_some() {}
            let end = matches.peek().map_or(message.len(), |next| next.span.start);
            let title = message.get(found.span.start..end).unwrap_or_default();
            headline.title = title.trim_end();
        }
        tokens.push(found);
    }
    tokens
}

fn ends_a_title(token: &Token) -> bool {
    matches!(
        token,
        Token::Task(_) | Token::Cpu(_) | Token::Workqueue(_) | Token::TraceStart | Token::Modules
    )
}

fn token_of_match(message: &str, matched: Match) -> Option<TokenMatch<'_>> {
    let span = matched.range();
    let text = message.get(span.clone())?;
    // Finding the groups costs far more than finding the match, and most tokens need none.
    let groups = LazyCell::new(|| {
        let input = Input::new(message).span(matched.span());
        let input = input.anchored(Anchored::Pattern(matched.pattern()));
        let mut groups = LEXER.regex.create_captures();
        LEXER.regex.search_captures(&input, &mut groups);
        groups
    });
    let group = |name: &str| message.get(groups.get_group_by_name(name)?.range());
    let task = || TaskLine {
        text,
        name: group("task"),
        pid: group("pid").and_then(|pid| pid.parse().ok()),
        state: group("state").and_then(|state| state.chars().next()),
    };
    let token = match LEXER.kinds[matched.pattern().as_usize()] {
        PatternKind::Headline(kind, live) => Token::Headline(Headline {
            kind,
            title: text,
            live,
            is_quoted: false,
        }),
        PatternKind::Task => Token::Task(task()),
        PatternKind::Cpu => Token::Cpu(task()),
        PatternKind::Workqueue => Token::Workqueue(group("work")?),
        PatternKind::Frame => match StackFrame::plain(text) {
            Some(frame) => Token::Frame(frame),
            None => frame_token(group)?,
        },
        PatternKind::Plain(token) => token,
    };
    Some(TokenMatch { token, span })
}

/// See [`frame`] for the groups.
fn frame_token<'a>(group: impl Fn(&str) -> Option<&'a str>) -> Option<Token<'a>> {
    let function = group("function").filter(|it| it.len() <= frame::MAX_SYMBOL_LEN)?;
    let has = |name| group(name).is_some();
    let address = group("address").unwrap_or_default();
    // Offset 0 is never a return address. Old x86 kernels print such function pointers without `?`.
    let is_pointer = has("entry") && address.trim_start_matches('[').starts_with("<ff");
    Some(if has("running") {
        Token::Running(function)
    } else if has("last") {
        Token::OopsEnd
    } else if has("not_frame") || is_pointer {
        Token::Ignored
    } else {
        Token::Frame(StackFrame {
            function,
            is_guess: has("guess") || has("unreliable"),
            has_address: !address.is_empty(),
            is_entry: has("entry"),
            is_from_tool: has("number") || address.starts_with("[<0>]"),
            is_first: group("number") == Some("0"),
        })
    })
}
