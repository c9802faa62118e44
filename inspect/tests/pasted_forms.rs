//! One hang, in each format in which users paste a log. All values are invented.

use rockfall_inspect::kernel_log::FindingKind::{self, *};
use rockfall_inspect::kernel_log::{Finding, read_pasted};
use serde_json::json;

const HUNG_TASK_LOG: &str = "\
INFO: task my-server:4242 blocked for more than 120 seconds.
      Not tainted 6.1.0 #1
task:my-server       state:D stack:0     pid:4242  ppid:1      flags:0x00004002
Workqueue: rdma_cm cma_work_handler [rdma_cm]
Call Trace:
 <TASK>
 __schedule+0x34d/0x9e0
 wait_for_completion_timeout+0x83/0x170
 ? cm_send_rej_locked+0x10/0x20 [ib_cm]
 cm_destroy_id+0x1f0/0x610 [ib_cm]
 ucma_close+0x64/0xb0 [rdma_ucm]
 </TASK>
";
const FRAMES: [&str; 4] = [
    "__schedule",
    "wait_for_completion_timeout",
    "cm_destroy_id",
    "ucma_close",
];

fn findings(log: impl AsRef<[u8]>) -> Vec<Finding> {
    read_pasted(log.as_ref()).0.findings
}

#[track_caller]
fn assert_has_the_frames(log: impl AsRef<[u8]>, kind: FindingKind) -> Finding {
    let (shown, mut found) = (String::from_utf8_lossy(log.as_ref()), findings(&log));
    let summary = Vec::from_iter(found.iter().map(|it| (it.kind, it.frames.join(" "))));
    assert_eq!(summary, [(kind, FRAMES.join(" "))], "{shown}");
    found.remove(0)
}

#[track_caller]
fn assert_is_the_hang(log: impl AsRef<[u8]>) -> Finding {
    let found = assert_has_the_frames(&log, HungTask);
    assert_eq!(
        (found.task.as_deref(), found.pid, found.workqueue.as_deref()),
        (
            Some("my-server"),
            Some(4242),
            Some("rdma_cm cma_work_handler")
        ),
        "{}",
        String::from_utf8_lossy(log.as_ref())
    );
    found
}

fn map_lines(log: &str, form: impl Fn(&str) -> String) -> String {
    log.lines().map(|line| form(line) + "\n").collect()
}

fn hang_with_prefix(prefix: &str) -> String {
    map_lines(HUNG_TASK_LOG, |line| format!("{prefix}{line}"))
}

fn format_frames(form: impl Fn(usize, &str) -> String) -> String {
    String::from_iter((0..).zip(FRAMES).map(|(n, name)| form(n, name) + "\n"))
}

#[test]
fn any_prefix_gives_the_same_finding() {
    for prefix in [
        "",
        "[  245.123456] ",
        "<3>[  245.123456][   T33] ",
        "[  245.123456 <    0.000012>] ",
        "[  245.123456] (3)[88:khungtaskd]",
        "kern  :err   : [  245.123456] ",
        "[Tue Mar  3 10:01:37 2026] ",
        "[mar. févr.  3 10:01:37 2026] ",
        "[二 3月  3 10:01:37 2026] ",
        "[Mar 3 10:01] [  T33] ",
        "[  +0.000012] ",
        "2026-03-03T10:01:37,123456+00:00 ",
        "3,812,245123456,-;",
        "6.12.1,3,812,245123456,-,caller=T33;",
        "Mar  3 10:01:37 node-1 kernel: ",
        "Mar  3 10:01:37 node-1 kern.err kernel: ",
        "Mar 03 10:01:37 node-1 kernel: [245.123456] ",
        "Mar  3 10:01:37 console conserver[812]: ",
        "<3>1 2026-03-03T10:01:37Z node-1 kernel - - - ",
        "2026-03-03T10:01:37.123456+01:00 node-1.example kernel: ",
        "2026-03-03T10:01:37.123456789Z stdout F ",
        "[  242.123456] node-1 kernel: ",
        "1798192322.123456 node-1 kernel: ",
        "12月 25 09:52:02 node-1 kernel: ",
        "Tue 2026-03-03 10:01:37 UTC storage kernel: ",
        "node07: ",
        "node07: Mar  3 10:01:37 node07 kernel: ",
        "storage ",
        "the second storage host says ",
        "HOST=storage level=err ",
        "/var/log/messages-20260303:812:",
        "> > [  245.123456] ",
        "AB> ",
        "| ",
        "# ",
        " * ",
        "+",
        "\t",
        "\x1b[32m[  245.123456] \x1b[0m",
        "^[[32m[  245.123456] ^[[0m",
        "Mar  3 10:0[  245.123456] ",
    ] {
        let title = assert_is_the_hang(hang_with_prefix(prefix)).title;
        assert_eq!(Some(&*title), HUNG_TASK_LOG.lines().next(), "{prefix}");
    }
    let levels = ["ERR", "WARN", "INFO"]
        .into_iter()
        .cycle()
        .zip(HUNG_TASK_LOG.lines());
    assert_is_the_hang(String::from_iter(
        levels.map(|(level, line)| format!("{level} {line}\n")),
    ));
}

#[test]
fn any_encoding_and_line_end_gives_the_same_finding() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let marked = format!("\u{feff}{HUNG_TASK_LOG}");
    for log in [
        HUNG_TASK_LOG.replace('\n', "\r\n").into_bytes(),
        HUNG_TASK_LOG.replace('\n', "\r").into_bytes(),
        HUNG_TASK_LOG.replace('\n', "\n\n").into_bytes(),
        HUNG_TASK_LOG.replace('\n', "\n\0\0").into_bytes(),
        HUNG_TASK_LOG.replace(' ', "\u{a0}").into_bytes(),
        [b"caf\xe9\n", HUNG_TASK_LOG.as_bytes()].concat(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(HUNG_TASK_LOG, u16::to_le_bytes),
        marked.clone().into_bytes(),
    ] {
        assert_is_the_hang(log);
    }
}

#[test]
fn markup_gives_the_same_finding() {
    let stamped = hang_with_prefix("[  245.123456] ");
    let escaped = |c| match c {
        '[' | ']' | '_' | '<' | '>' | '#' | '+' | '-' | '.' => format!("\\{c}"),
        _ => c.to_string(),
    };
    let html = stamped.replace('<', "&lt;").replace('>', "&gt;");
    for log in [
        stamped.chars().map(escaped).collect(),
        format!("```{stamped}```"),
        stamped.replace("cm_destroy_id", "**cm_destroy_id**"),
        map_lines(HUNG_TASK_LOG, |line| format!("`{line}`")),
        map_lines(HUNG_TASK_LOG, |line| format!("| {line} |")),
        map_lines(&stamped, |line| format!("    \"{line}\",")),
        map_lines(HUNG_TASK_LOG, |line| format!("{line}=20")),
        HUNG_TASK_LOG.replace("more than 120", "more th=\nan 120"),
        html.replace('\n', "<br>").replace(' ', "&nbsp;"),
        format!("<pre>{}</pre>", html.replace('+', "&#43;")),
        HUNG_TASK_LOG.replace('\n', "\\n"),
        HUNG_TASK_LOG.replace('\n', "#012"),
        stamped.replace("[ib_cm]\n", "[ib_cm]   <-- it waits here\n"),
    ] {
        assert_is_the_hang(log);
    }
}

#[test]
fn structured_logs_give_the_same_finding() {
    let entry = |line: &str| {
        let mut entry = json!({"_TRANSPORT": "kernel", "MESSAGE": line});
        (0..30).for_each(|n| entry[format!("_FIELD{n}")] = json!("1"));
        entry
    };
    let records = HUNG_TASK_LOG
        .lines()
        .map(|it| json!({"pri": 3, "time": 245.1, "msg": it}));
    let dmesg = json!({"dmesg": Vec::from_iter(records)});
    let filler = vec![json!({"pri": 6, "time": 1.5, "msg": "eth0: link is up"}); 77];
    let program = json!({"_TRANSPORT": "stdout", "MESSAGE": "BUG: no such user"});
    let fields = "_FIELD=1\n".repeat(30);
    for log in [
        map_lines(HUNG_TASK_LOG, |line| format!("{}\n{program}", entry(line))),
        map_lines(HUNG_TASK_LOG, |line| format!("{:#}", entry(line))),
        map_lines(HUNG_TASK_LOG, |line| format!("\x1e{}", entry(line))),
        map_lines(HUNG_TASK_LOG, |line| {
            json!({"MESSAGE": line.as_bytes()}).to_string()
        }),
        map_lines(HUNG_TASK_LOG, |line| format!("{fields}    MESSAGE={line}")),
        format!("{dmesg:#}"),
        format!("{dmesg:#}")[20..].to_owned(),
        json!([filler, dmesg]).to_string().replace('+', "\\u002b"),
        json!({"stdout": "eth0: link is up\n".repeat(222) + HUNG_TASK_LOG}).to_string(),
    ] {
        assert_is_the_hang(log);
    }
}

#[test]
fn a_line_wrapped_at_any_column_gives_the_same_finding() {
    for prefix in [
        "Mar  3 10:01:37 node-1 kernel: [  245.123456] ",
        "2026-03-03T10:01:37.123456+01:00 node-1 kernel: ",
    ] {
        let log = hang_with_prefix(prefix);
        for width in 60..100 {
            let at_column = |line: &str| match line.split_at_checked(width) {
                Some((start, rest)) => format!("{start}\n{rest}"),
                None => line.to_owned(),
            };
            let at_space = |line: &str| match line.get(..width).and_then(|it| it.rfind(' ')) {
                Some(space) => format!("> {}\n> {}", &line[..space], &line[space + 1..]),
                None => format!("> {line}"),
            };
            assert_has_the_frames(map_lines(&log, at_column), HungTask);
            assert_has_the_frames(map_lines(&log, at_space), HungTask);
        }
        assert_is_the_hang(
            log.replace(" for more", "\nfor more")
                .replace(" cm", "\ncm"),
        );
        assert_is_the_hang(log.replace("cma_work_", "cma_wo\nrk_"));
    }
}

#[test]
fn a_log_without_line_ends_gives_the_same_finding() {
    for prefix in ["", "[  245.123456] ", "Mar  3 10:01:37 node-1 kernel: "] {
        let filler = format!("{prefix}eth0: link is up\n").repeat(222);
        assert_is_the_hang((filler + &hang_with_prefix(prefix)).replace('\n', " "));
    }
}

#[test]
fn a_log_with_its_newest_line_first_gives_the_same_finding() {
    for prefix in ["", "Mar 03 10:01:37 node-1 kernel: "] {
        let log = hang_with_prefix(prefix).repeat(2);
        let reversed = Vec::from_iter(log.lines().rev()).join("\n");
        assert_eq!(assert_is_the_hang(reversed).count, 2);
    }
    // This log is not reversed. It is truncated after its second heading.
    let frames = format_frames(|_, f| format!(" {f}+0x1/0x2"));
    assert_has_the_frames(format!("{frames}\nCall Trace:\n"), BlockedTask);
}

#[test]
fn a_message_that_two_consoles_show_counts_once() {
    let log = hang_with_prefix("[  245.123456] ");
    assert_is_the_hang(map_lines(&log, |line| format!("{line}\n{line}")));
}

#[test]
fn a_title_is_rejoined_if_wrapped_and_excludes_the_text_around_it() {
    for log in [
        json!(Vec::from_iter(HUNG_TASK_LOG.lines())).to_string(),
        map_lines(HUNG_TASK_LOG, |line| {
            format!("msg={} source=console", json!(line))
        }),
    ] {
        assert_eq!(
            Some(&*assert_is_the_hang(log).title),
            HUNG_TASK_LOG.lines().next()
        );
    }
    let title = "BUG: KASAN: use-after-free in inner+0x1/0x2 [ib_cm]";
    let found = findings(title.replace(" in ", " in\n"));
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.title)), [title]);
}

#[test]
fn other_output_between_the_lines_changes_nothing() {
    let log = hang_with_prefix("Mar  3 10:01:37 node-1 kernel: ");
    for other in [
        "Mar  3 10:01:37 node-1 sshd[9]: hello to you all",
        "Mar  3 10:01:37 node-1 app[9]: BUG: no such user",
        "Mar  3 10:01:37 node-1 kernel: pci 0000:00:14.0: quirk+0x0/0x7a0 took 11 usecs",
        "[  245.123456] caller box_init+0x6a/0xa0 [uncore] mapping multiple BARs",
        "...",
    ] {
        assert_is_the_hang(log.replace('\n', &format!("\n{other}\n")));
    }
}

#[test]
fn alternating_hosts_and_tasks_keep_their_own_stacks() {
    let other = HUNG_TASK_LOG.replace("cm_destroy_id", "ib_drain_sq");
    for (a, b) in [
        ("node07: ", "node08: "),
        ("East: [  245.123456] ", "West: [  245.123456] "),
        (
            "Mar  3 10:01:37 east kernel: ",
            "Mar  3 10:01:37 west kernel: ",
        ),
        ("[  245.123456][   T33] ", "[  245.123456][ T4100] "),
    ] {
        let pairs = HUNG_TASK_LOG.lines().zip(other.lines());
        let log = String::from_iter(pairs.map(|(x, y)| format!("{a}{x}\n{b}{y}\n")));
        let frames = Vec::from_iter(findings(log).iter().map(|it| it.frames.join(" ")));
        let expected = FRAMES.join(" ");
        assert_eq!(
            frames,
            [
                expected.clone(),
                expected.replace("cm_destroy_id", "ib_drain_sq")
            ]
        );
    }
}

#[test]
fn each_architecture_and_tool_gives_the_same_frames() {
    let forms: [fn(usize, &str) -> String; 21] = [
        |_, f| format!("[<0>] {f}+0x1f/0x60"),
        |_, f| {
            format!(
                " [<ffffffff88318399>] :ib_cm:{f}+0xa6/0xe9\n [<ffffffff8008a461>] stale+0x0/0xe"
            )
        },
        |_, f| format!("<ffffffff88318399>{{:ib_cm:{f}+166}} <ffffffff8008a461>{{stale+0}}"),
        // PowerPC's two ABIs
        |_, f| format!("[c000000051a038b0] [c00000000001f1a0] {f}+0x140/0x230 [ib_cm]"),
        |_, f| {
            format!(
                "[c000000051a038b0] [d00000000001f1a0] .{f}+0x140/0x230\n[c0000000] [c0000001] .stale+0x4/0x8 (unreliable)"
            )
        },
        // s390, new and old
        |_, f| format!(" [<000003ff80312a10>] {f}+0x2d0/0x8a0 [ib_cm] "),
        |_, f| format!("([<000000000061a2b4>] {f}+0x2d0/0x8a0 [ib_cm])"),
        // RISC-V, arm64, and 32-bit Arm, old and new
        |_, f| format!("[<ffffffff80a1b2c4>] {f}+0x26e/0x7f2"),
        |_, f| format!(" {f}+0x1c/0x88 [ib_cm 0a1b2c3d] (P)"),
        |_, f| format!("[<c0a1b2c4>] ({f} [ib_cm]) from [<c0a1b3c4>] (caller+0x20/0x24 [ib_cm])"),
        |_, f| format!(" {f} from caller+0x20/0x24"),
        // crash, drgn-tools and drgn
        |n, f| format!(" #{n} [ffffb48b2044fa30] {f} at ffffffffb789d270 [ib_cm]"),
        |n, f| {
            format!(" # {n} [ffffb48b2044fa30] {f} [ib_cm] at 0xffffffffb789d270 core/cm.c:1180:2")
        },
        |n, f| format!("#{n}  {f} (./drivers/infiniband/core/cm.c:1105:2)"),
        |n, f| format!("#{n}  {f}+0x1f/0x60"),
        // decode_stacktrace.sh and syzkaller
        |_, f| format!("{f} (include/linux/a.h:3 core/cm.c:1105 (discriminator 1)) ib_cm"),
        |_, f| format!(" {f} drivers/infiniband/core/cm.c:1105 [inline]"),
        // bpftrace, ftrace, perf, and a commit message
        |_, f| format!("        {f}+356"),
        |_, f| format!(" => {f}"),
        |_, f| format!("\tffffffffb789d270 {f}+0x1f ([kernel.kallsyms])"),
        |_, f| format!("[  245.123456]  {f}() [ib_cm]"),
    ];
    let title = HUNG_TASK_LOG.lines().next().unwrap();
    for frames in forms.map(format_frames) {
        assert_has_the_frames(&frames, BlockedTask);
        assert_has_the_frames(format!("{title}\n{frames}"), HungTask);
        let log = format!("{title}\nCall Trace:\n{frames}");
        assert_has_the_frames(map_lines(&log, |it| format!("node07: {it}")), HungTask);
        assert_eq!(
            findings(format!("{frames}\nAnd once more, later:\n{frames}"))[0].count,
            2
        );
    }
    for between in [" <- ", ", ", " "] {
        assert_has_the_frames(FRAMES.join(between), BlockedTask);
        assert_has_the_frames(format!("{title}\n{}", FRAMES.join(between)), HungTask);
    }
    assert_has_the_frames(format!("The stack is: {}", FRAMES.join(", ")), BlockedTask);
    let tree = format_frames(|n, _| format!("{:n$}{}()", "", FRAMES[3 - n]));
    assert_has_the_frames(tree, BlockedTask);
    assert_has_the_frames(
        Vec::from_iter(FRAMES.into_iter().rev()).join("() -> "),
        BlockedTask,
    );
}

#[test]
fn the_running_function_comes_first_and_once() {
    for registers in [
        "RIP: 0010:inner+0x1/0x2 [ib_cm]",
        "RIP: e030:[<ffffffffa0000001>]  [<ffffffffa0000001>] inner+0x1/0x2",
        "IP: [<ffffffffa0000001>] inner+0x1/0x2\nRIP: 0010:inner+0x1/0x2",
        "EIP is at inner+0x1/0x2",
        "pc : inner+0x1/0x2\nlr : link+0x1/0x2\nCall trace:\n inner+0x1/0x2 (P)",
        "PC is at inner+0x1/0x2\nLR is at link+0x1/0x2",
        "epc : inner+0x1/0x2\n ra : link+0x1/0x2",
        "NIP [c000000000000001] .inner+0x1/0x2\nLR [c000000000000002] .link+0x1/0x2",
        "Krnl PSW : 0704000180000000 0000000000100001 (inner+0x1/0x2 [ib_cm])",
    ] {
        let end = "Last Breaking-Event-Address:\n [<0000000000000001>] branch+0x1/0x2";
        let heading = if registers.contains("Call trace") {
            ""
        } else {
            "Call Trace:\n"
        };
        let log = format!("Oops: 0000 [#1] SMP\n{registers}\n{heading} outer+0x1/0x2\n{end}");
        let found = Vec::from_iter(findings(log).iter().map(|it| it.frames.join(" ")));
        assert_eq!(found, ["inner outer"], "{registers}");
    }
}

#[test]
fn text_around_a_log_is_no_part_of_it() {
    let title = HUNG_TASK_LOG.lines().next().unwrap();
    let unterminated = HUNG_TASK_LOG.replace(" </TASK>\n", "");
    for text in [
        "other+0x110/0x190 is where the port is given back.",
        "It seems to wait in other+0x110/0x190 [ib_cm]",
        "The line that I wonder at is this one: other+0x110/0x190",
        "Is it `other+0x110/0x190`, or ib_other+0x1/0x2?",
        "ib_other+0x110/0x190 这里卡住了",
        "The frame that matters is this:\n cm_destroy_id+0x1f0/0x610 [ib_cm]",
        "We also saw \"BUG: soft lockup\" once, last year.",
        "Here is the call trace:",
        "See: ib_other+0x110/0x190",
        "Thanks\nib_core\nrdma_cm\nmlx5_ib",
        &format!("Subject: {title}"),
        &format!("I get this message\n{title}\nand here is all of it"),
    ] {
        assert_is_the_hang(format!("{text}\n{unterminated}"));
        assert_is_the_hang(format!("{unterminated}{text}\n"));
    }
    let quoted = format!(
        "All that dmesg says is {title}\n{}",
        format_frames(|_, f| format!("{f}+0x1/0x2"))
    );
    assert_has_the_frames(quoted, HungTask);
}

#[test]
fn text_that_only_resembles_a_stack_is_no_finding() {
    for text in [
        "Dear all,\nit hangs.\n",
        "ib_core\nrdma_cm\nib_uverbs\nmlx5_ib\n",
        "ib_write_bw\nib_read_bw\nib_send_lat\n",
        "ib_core ib_uverbs rdma_cm mlx5_ib",
        "[    1.000000]     pending: cma_work_handler, cma_work_handler, cma_work_handler",
        "port_rcv_data\nport_xmit_data\nport_xmit_wait\n",
        "[    1.000000] calling  ib_core_init+0x0/0x10 @ 1\n[    1.000001] calling  ib_cm_init+0x0/0x10 @ 1",
        "[    1.000000] PM: dpm_run_callback(): mlx5_suspend+0x10/0x160 returns -5",
        "DEBUG: starting\nMar  3 10:01:37 node-1 app[9]: BUG: no such user",
        "#2  0x0000ffff53cd74b4 in rdma_destroy_id () from /lib/librdmacm.so.1\n#3  close_id (id=0x1) at src/a.c:3",
        "/lib/librdmacm.so.1(rdma_destroy_id+0x12) [0x7f0011223344]\n./app(main+0x9) [0x401122]",
        "==9==    at 0x4C2A: rdma_get_x (cma.c:12)\n==9==    by 0x4C2B: rdma_get_y (cma.c:34)",
        " #0: ffff8881 (&id->mutex){+.+.}-{3:3}, at: cma_work_handler+0x1/0x2 [rdma_cm]",
    ] {
        assert_eq!(findings(text), [], "{text}");
    }
}
