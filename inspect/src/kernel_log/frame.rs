//! The ways in which kernels and their debuggers print a stack frame.
//!
//! Each pattern has the capture group `function`. The optional groups are:
//!
//! | Group | The function |
//! |---|---|
//! | `running` | Was running: it is named among the registers, and not in the trace |
//! | `last` | Is named again at the end of an old kernel's oops |
//! | `not_frame` | Is named for another reason, such as the link register or a held lock |
//! | `number` | Has this frame number in a debugger's backtrace |
//! | `address` | Has its address in front |
//! | `guess`, `unreliable` | Is the unwinder's guess: an address found in the stack's memory |
//! | `entry` | Has the offset 0 |

const SYMBOL: &str = r"[A-Za-z_][\w.]*";
const OFFSET: &str = r"\+0x[0-9a-fA-F]+/0x[0-9a-fA-F]*";
/// `[<ffffffff81000000>]`, the oldest kernels' `<ffffffff81000000>`, or PowerPC's `[c0000000]`.
const ADDRESS: &str = r"(?:\[?<[0-9a-f]+>\]?|\[[0-9a-f]{8,16}\]) *";
/// `[module]`, perhaps with a build id.
const MODULE: &str = r"(?: +\[[\w-]+(?: [0-9a-f]+)?\])?";
/// A source file and a line number, such as `core/cm.c:1105`.
const SOURCE: &str = r"[\w./-]+\.(?:[chS]|rs):[0-9?]+";
/// Labels of the instruction pointer: x86, arm64 and RISC-V, 32-bit Arm and x86, PowerPC, s390.
const RUNNING: &str = concat!(
    r"\b(?:RIP: (?:[0-9a-f]{4}:)?|E?IP: |e?pc ?: |(?:PC|EIP) is at |NIP:? |",
    r"Krnl PSW ?: [0-9a-f]+ [0-9a-f]+ ) *"
);
/// The labels of functions that are not frames, such as the link register's.
const NOT_A_FRAME: &str =
    r"\b(?:(?:lr|ra) ?:|LR(?: is at| =|:)?|at(?: \([0-9]+\))?:?|caller is|[Cc]alled from) +";

/// The longest name that kallsyms holds.
pub(super) const MAX_SYMBOL_LEN: usize = 512;

/// One frame of a trace.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StackFrame<'a> {
    pub(super) function: &'a str,
    pub(super) is_guess: bool,
    pub(super) has_address: bool,
    /// The offset is 0, so this may be a function pointer and not a return address.
    pub(super) is_entry: bool,
    /// Printed by a debugger or `/proc/PID/stack`, so it is not part of a kernel report.
    pub(super) is_from_tool: bool,
    /// A debugger numbered this frame 0, so it begins a stack.
    pub(super) is_first: bool,
}

impl<'a> StackFrame<'a> {
    /// The fast path for the commonest form, `? name+0x1/0x2 [module]`, where `?` and the module
    /// are optional. `None` for any other form.
    pub(super) fn plain(text: &'a str) -> Option<Self> {
        let unmarked = text.strip_prefix("? ");
        let (function, rest) = unmarked.unwrap_or(text).split_once('+')?;
        let is_symbol = function
            .bytes()
            .all(|c| c == b'_' || c.is_ascii_alphanumeric());
        let module = rest.split_once(' ').map(|(_, module)| module);
        let is_plain = module.is_none_or(|it| it.starts_with('[') && it.ends_with(']'));
        (is_symbol && is_plain && function.len() <= MAX_SYMBOL_LEN).then(|| Self {
            function,
            is_guess: unmarked.is_some(),
            is_entry: rest.starts_with("0x0/"),
            ..Self::default()
        })
    }
}

pub(super) fn patterns() -> [String; 5] {
    let label = format!(r"(?<running>{RUNNING})|(?<last>\bRIP +)|(?<not_frame>{NOT_A_FRAME})");
    let number = "# ?(?<number>[0-9]+) +";
    let function = format!(r"\b(?<function>{SYMBOL})");
    let endings = [
        // 32-bit Arm names the caller too, and again on the next line.
        format!(r"(?:{OFFSET})?{MODULE}\)? from (?:{ADDRESS}\()?{SYMBOL}{OFFSET}{MODULE}\)?"),
        format!(r"(?:(?<entry>\+0x0/0x[0-9a-f]*)|{OFFSET}){MODULE}\)?(?: {SOURCE})?"),
        // decode_stacktrace.sh and drgn.
        format!(r" \((?:{SOURCE}|\?\?:\?)(?:[^()]|\([^()]*\))*\)?(?: \w+$)?"),
        // syzkaller.
        format!(r" {SOURCE} \[inline\]"),
    ];
    [
        // Old kernels put `:module:` before the name, and PowerPC's first ABI a dot.
        format!(
            r"(?:{label}|{number})?(?<address>(?:\(?{ADDRESS})+)?(?<guess>\? *)?\(?(?::\w+:|\.)?{function}(?:{})(?<unreliable> \(unreliable\))?",
            endings.join("|")
        ),
        // x86-64 before 2.6.18.
        format!(
            r"(?:{label})?(?<address>(?:{ADDRESS})+)\{{(?::\w+:)?{function}\+(?:(?<entry>0)|[0-9]+)\}}"
        ),
        // The crash utility and drgn-tools.
        format!(
            r"{number}(?<address>\[ *[0-9a-f]+\]) +\.?{function}(?:\+\w+)?{MODULE} at (?:0x)?[0-9a-f]+{MODULE}"
        ),
        format!(r"(?<running>\[exception RIP: ){function}\+\w+\]"),
        // One frame of drgn's, printed alone.
        format!(r"{number}at (?<address>0x[0-9a-f]+) \([^()]*\) in {function} at {SOURCE}"),
    ]
}
