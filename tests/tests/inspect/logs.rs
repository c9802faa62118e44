//! Kernel logs, as people paste them, and the scenarios that they match. The forms that a log may
//! have are tested in `rockfall-inspect`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rockfall_inspect::kernel_log::{Finding, Signature, read_pasted};
use rockfall_scenario::bundled_signatures;
use rockfall_tests::command::Finished;
use rockfall_tests::work_dir::WorkDir;
use serde_json::{Value, json};

use crate::inspect;

const HUNG_TASK_LOG: &str = "\
INFO: task my-server:4242 blocked for more than 120 seconds.
      Not tainted 6.1.0 #1
task:my-server       state:D stack:0     pid:4242  ppid:1      flags:0x00004002
Call Trace:
 <TASK>
 __schedule+0x34d/0x9e0
 wait_for_completion_timeout+0x83/0x170
 ? cm_send_rej_locked+0x10/0x20 [ib_cm]
 cm_destroy_id+0x1f0/0x610 [ib_cm]
 ucma_close+0x64/0xb0 [rdma_ucm]
 </TASK>
";
const STACK_FRAMES: [&str; 4] = [
    "__schedule",
    "wait_for_completion_timeout",
    "cm_destroy_id",
    "ucma_close",
];

fn inspect_text(log: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let (work_dir, name) = (WorkDir::new(), "pasted log é.txt");
    work_dir.write(name, log);
    inspect(&work_dir.path(name), flags)
}

fn json_report(log: impl AsRef<[u8]>) -> Value {
    inspect_text(log, &["--json"]).exited(0).json()
}

fn findings(log: impl AsRef<[u8]>) -> Vec<Value> {
    json_report(log)["findings"].as_array().unwrap().clone()
}

/// Each finding, with its matching scenarios' names joined by spaces. Does not run the command.
fn findings_with_scenarios(log: &[u8]) -> Vec<(Finding, String)> {
    static SIGNATURES: LazyLock<Vec<Signature>> = LazyLock::new(bundled_signatures);
    let with_offers = |finding| {
        let matching = Signature::matching(&SIGNATURES, &finding);
        let names = Vec::from_iter(matching.iter().map(|it| it.scenario.as_str()));
        (finding, names.join(" "))
    };
    let findings = read_pasted(log).0.findings;
    findings.into_iter().map(with_offers).collect()
}

/// The path of a log in `logs-pasted`. The values in those logs are made up.
fn pasted_log_path(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inspect/logs-pasted");
    folder.join(name).with_extension("txt")
}

/// A file, its one finding's kind and stack frames, and the first matching scenario, if any.
#[rustfmt::skip]
const PASTED: [(&str, &str, &str, &str); 16] = [
    ("drgn-backtrace", "blocked-task", "context_switch __schedule schedule_timeout cm_destroy_id ucma_close", "cm-destroy-hang"),
    ("frames-swallowed-by-title", "hung-task", "__schedule wait_for_completion cm_destroy_id", "cm-destroy-hang"),
    ("host-prefix", "stack", "cm_destroy_id rdma_destroy_id ucma_close __fput", "cm-destroy-hang"),
    ("hung-in-io-wait", "hung-task",
     "__schedule schedule io_schedule folio_wait_bit_common folio_wait_writeback __filemap_fdatawait_range \
      file_write_and_wait_range nfs_file_fsync do_fsync __x64_sys_fsync do_syscall_64 entry_SYSCALL_64_after_hwframe", ""),
    ("local-disk-matches-nvme", "hung-task",
     "__schedule io_schedule __wait_on_buffer generic_perform_write blkdev_write_iter vfs_write", ""),
    ("names-only", "stack", "__ib_drain_sq ib_drain_sq nvme_rdma_stop_queue nvme_rdma_teardown_io_queues", ""),
    ("only-guessed-frames", "stack", "sg_next ? kiblnd_map_tx ? kiblnd_queue_tx_locked", ""),
    ("oops-after-prose", "oops", "rdma_destroy_id cma_work_handler run_workqueue", "rds-failover"),
    ("ppc64le-frames", "hung-task",
     "__switch_to __schedule schedule_timeout wait_for_completion cm_destroy_id _destroy_id ucma_close", "cm-destroy-hang"),
    ("reflowed-lines", "hung-task",
     "schedule wait_for_completion cma_process_remove cma_remove_one ib_unregister_device", "driver-unload-hang"),
    ("removal-other-cause", "hung-task",
     "__schedule schedule_preempt_disabled __mutex_lock __mlx5_ib_dereg_mr uverbs_destroy_ufile_hw \
      ib_uverbs_remove_one remove_client_context disable_device __ib_unregister_device", ""),
    ("rxe-warning-without-title", "warning",
     "__rxe_cleanup rxe_destroy_qp.cold ib_destroy_qp_user nvmet_rdma_free_queue process_one_work", "qp-destroy-oops"),
    ("same-stack-with-no-stack", "cm-destroy-id-wait-timeout", "", "cm-destroy-hang"),
    ("sysrq-t-idle-workers", "blocked-task", "schedule iscsit_allocate_cmd isert_recv_done ib_cq_poll_work", ""),
    ("title-after-ellipsis", "hung-task", "__schedule wait_for_completion cm_destroy_id", "cm-destroy-hang"),
    ("warning-without-title-matches-hang", "warning",
     "dump_stack __warn warn_slowpath_null ib_dealloc_pd cma_process_remove cma_remove_one ib_unregister_device", ""),
];

#[test]
fn each_pasted_log_has_its_finding_and_its_scenario() {
    for (name, kind, frames, scenario) in PASTED {
        let found = findings_with_scenarios(&fs::read(pasted_log_path(name)).unwrap());
        let found = Vec::from_iter(found.iter().map(|(finding, offers)| {
            let first = offers.split(' ').next().unwrap();
            (finding.kind.name(), finding.shown_frames().join(" "), first)
        }));
        assert_eq!(found, [(kind, frames.to_owned(), scenario)], "{name}");
    }
}

#[test]
fn the_example_log_gives_the_same_findings_in_each_log_format() {
    let example = findings_with_scenarios(include_bytes!("../../../examples/hung-task.txt"));
    assert!(example[0].1.starts_with("cm-destroy-hang"));
    for name in [
        "dmesg-T-german",
        "journalctl-json",
        "markdown-escaped",
        "netconsole-extended",
    ] {
        assert_eq!(
            findings_with_scenarios(&fs::read(pasted_log_path(name)).unwrap()),
            example,
            "{name}"
        );
    }
}

#[test]
fn a_match_needs_the_functions_that_identify_the_bug() {
    let (hung, lockup) = (
        HUNG_TASK_LOG.lines().next().unwrap(),
        "BUG: soft lockup - CPU#0 stuck for 26s! [a:1]",
    );
    let unbound = &format!("{lockup}\nWorkqueue: ib-comp-unb-wq ib_cq_poll_work [ib_core]");
    let assert_offers = |title: &str, functions: &str, expected: &str| {
        let frames = String::from_iter(functions.split(' ').map(|it| format!(" {it}+0x1/0x2\n")));
        let found = findings_with_scenarios(format!("{title}\nCall Trace:\n{frames}").as_bytes());
        assert_eq!(found[0].1, expected, "{functions}");
    };
    let both = "driver-unload-hang mad-unregister-hang";
    for (callers, expected) in [
        ("ib_umad_close", "mad-unregister-hang"),
        ("ib_umad_kill_port", both),
        ("cm_remove_one", both),
        ("ib_agent_port_close ib_unregister_device", both),
    ] {
        let functions = format!("schedule ib_unregister_mad_agent {callers}");
        assert_offers(hung, &functions, expected);
    }
    let stall = "mad-wait-list-stall";
    assert_offers(lockup, "ib_mad_complete_send_wr ib_cq_poll_work", stall);
    assert_offers(unbound, "dump_stack", stall);
    for (title, unrelated) in [
        (hung, "schedule disable_device ib_unregister_device"),
        (
            hung,
            "schedule nvme_rdma_cm_handler cma_remove_one disable_device",
        ),
        (hung, "schedule mlx5_cmd_exec rdma_destroy_ah cm_destroy_id"),
        ("", "dump_stack ib_dealloc_pd cma_remove_one"),
        (lockup, "nvmet_rdma_recv_done ib_cq_poll_work"),
        (unbound, "srpt_recv_done ib_cq_poll_work"),
    ] {
        assert_offers(title, unrelated, "");
    }
}

#[test]
fn the_json_has_the_task_every_match_and_what_is_not_listed() {
    let removal = HUNG_TASK_LOG
        .replace("cm_destroy_id", "ib_unregister_mad_agent")
        .replace("ucma_close", "disable_device");
    let idle = "a I 0 7 2\n schedule+0x1/0x2\n worker_thread+0x1/0x2\n";
    let output = json_report(format!("{removal}{idle}{removal}"));
    assert_eq!([&output["idle_tasks"], &output["findings_omitted"]], [1, 0]);
    let finding = &output["findings"][0];
    let found = ["task", "pid", "count", "scenario", "fidelity"].map(|key| &finding[key]);
    assert_eq!(
        json!(found),
        json!(["my-server", 4242, 2, "driver-unload-hang", "related"])
    );
    assert_eq!(finding["matches"][0]["rests_on"], finding["rests_on"]);
    assert_eq!(finding["matches"][1]["scenario"], "mad-unregister-hang");
}

#[test]
fn the_text_marks_unreliable_frames_and_claims_no_stack_where_there_is_none() {
    inspect(&pasted_log_path("only-guessed-frames"), &[])
        .exited(0)
        .said("    ? kiblnd_map_tx\n");
    inspect(&pasted_log_path("sysrq-t-idle-workers"), &[])
        .exited(0)
        .said("are idle: 1 stack");
    let output = inspect(&pasted_log_path("same-stack-with-no-stack"), &[]).exited(0);
    let output = output.said("Try: rockfall run cm-destroy-hang\n");
    assert!(!output.stdout.contains("stack"));
}

#[test]
fn a_log_among_nuls_or_in_utf16_is_text() {
    let nuls = "\0".repeat(100_000);
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for log in [
        format!("{nuls}{HUNG_TASK_LOG}").into_bytes(),
        format!("eth0: link is up\n{nuls}{HUNG_TASK_LOG}").into_bytes(),
        utf16(&format!("\u{feff}{HUNG_TASK_LOG}")),
        utf16(HUNG_TASK_LOG),
    ] {
        assert_eq!(findings(log)[0]["frames"], json!(STACK_FRAMES));
    }
    for rest in ["", "\x01\x02\x03"] {
        let refused = inspect_text(format!("{nuls}{rest}"), &[]);
        refused.exited(2).said("binary data");
    }
}

#[test]
fn an_unrelated_trace_matches_no_scenario() {
    let elsewhere = HUNG_TASK_LOG
        .replace("cm_destroy_id", "jbd2_log_wait_commit")
        .replace("ucma_close", "ext4_sync_file");
    let other_kind = HUNG_TASK_LOG.replace(
        "INFO: task my-server:4242 blocked",
        "BUG: KASAN: slab-use-after-free",
    );
    let longer_name = HUNG_TASK_LOG.replace("cm_destroy_id", "iwcm_destroy_id");
    for log in [elsewhere, other_kind, longer_name] {
        let found = findings(log);
        assert!(
            found.len() == 1 && found[0]["scenario"].is_null(),
            "{found:?}"
        );
    }
    assert!(findings("Dear all,\nit hangs.\n").is_empty());
}

#[test]
fn a_match_gives_its_evidence_and_a_draft_has_the_frames() {
    let work_dir = WorkDir::new();
    work_dir.write(
        "log",
        HUNG_TASK_LOG.replace("my-server", "\x07\"x\"").repeat(2),
    );
    let output = work_dir.ok("inspect log --scenario draft.toml");
    assert!(!output.stdout.contains('\x07'));
    output
        .said("1 more like it")
        .said("rests on its kind, hung-task, and cm_destroy_id on the stack");
    let text = work_dir.text("draft.toml");
    assert!(
        text.contains(r#"blocked_in = ["cm_destroy_id", "ucma_close"]"#)
            && text.contains("# GUESS")
            && text.contains("[[note]]")
    );
    work_dir.ok("check draft.toml");
}

/// `ROCKFALL_LOGS` may name a folder of real logs, each named after its scenario.
#[test]
fn real_logs_match_their_scenarios() {
    let bundled = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inspect/logs");
    let extra_folder = std::env::var_os("ROCKFALL_LOGS").map(PathBuf::from);
    for folder in [bundled].into_iter().chain(extra_folder) {
        let files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
        assert!(!files.is_empty());
        for file in files {
            let found = findings(fs::read(&file).unwrap());
            let name = file.file_name().unwrap().to_str().unwrap();
            let scenario = found.first().and_then(|it| it["scenario"].as_str());
            assert!(
                scenario.is_some_and(|it| name.starts_with(it)),
                "{name}: {found:#?}"
            );
        }
    }
}
