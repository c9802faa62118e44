//! Hangs of NVMe and NFS between two real kernels: what is stuck, what is not, and how it ends.

use rockfall_tests::output::{assert_has, named, text};
use serde_json::Value;

use crate::{ExpectedExit, WorkDir};

/// The second peer exports a RAM disk of 512 MiB, and the first has it as `/dev/nvme0n1`.
const NVME_SETUP: &str = r#"
    [peer]
    modules = ["nvme_rdma", "nvmet_rdma", "brd"]
    [[step]]
    peer2 = """
    set -e
    rmmod brd; modprobe brd rd_nr=1 rd_size=524288
    cd /sys/kernel/config/nvmet
    mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
    echo 1 >subsystems/disk/attr_allow_any_host
    printf /dev/ram0 >subsystems/disk/namespaces/1/device_path
    echo 1 >subsystems/disk/namespaces/1/enable
    echo rdma >ports/1/addr_trtype
    echo ipv4 >ports/1/addr_adrfam
    echo ${peer2.ip} >ports/1/addr_traddr
    echo 4420 >ports/1/addr_trsvcid
    ln -s "$PWD/subsystems/disk" ports/1/subsystems"""
    [[step]]
    peer = """
    echo transport=rdma,traddr=${peer2.ip},trsvcid=4420,nqn=disk >/dev/nvme-fabrics
    until [ -b /dev/nvme0n1 ]; do sleep 0.1; done"""
"#;

const NFS_SETUP: &str = "setup = 'nfs-mount'";

/// Runs the scenario that is made of `parts`.
/// Returns the result, and the text of the command's output and of its report page.
fn run_on_two_guests(
    parts: &[&str],
    flags: &str,
    ExpectedExit(status): ExpectedExit,
) -> (Value, String) {
    let work_dir = WorkDir::with_scenario(&parts.concat());
    let run = work_dir.boot::<2>(&format!("scenario.toml --out out{flags}"));
    let said = run.exited(status).stdout + &work_dir.text("out/report.html");
    (work_dir.result("out"), said)
}

fn hang_of<'a>(result: &'a Value, process: &str) -> &'a Value {
    &named(&result["processes"], process)["hang"]
}

#[test]
#[ignore = "slow"]
fn a_write_that_makes_progress_is_not_stuck() {
    let body = r#"
        [[step]]
        start = "write"
        peer = "timeout 20 sh -c 'while dd if=/dev/zero of=/dev/nvme0n1 bs=1M count=500 oflag=direct; do :; done'"
        [[step]]
        wait = { process = "write", running = false }
        timeout = "3m"
        [[symptom]]
        process = "write"
        blocked_in = "blkdev_write_iter"
        at_least = "10s""#;
    let (result, _) = run_on_two_guests(&[NVME_SETUP, body], " --expect healthy", ExpectedExit(0));
    assert!(text(&result["checks"][0]["seen"]).starts_with("there for"));
    let ports = result["recovery"]["ports"].as_array().unwrap();
    assert!(ports.len() == 2 && ports.iter().all(|port| port["state"] == "works"));
}

const STALLED_WRITE: &str = r#"
    [[step]]
    add = "stall rc.read-response side=a skip=100 name=stuck"
    [[step]]
    start = "write"
    peer = "dd if=/dev/zero of=/dev/nvme0n1 bs=1M count=4 oflag=direct"
    [[step]]
    wait = { fault = "stuck", matches = 101 }
"#;

#[test]
#[ignore = "slow"]
fn a_stuck_worker_is_reported_and_a_condition_can_match_it() {
    let body = r#"
        [[step]]
        watch = "40s"
        [[symptom]]
        kernel = "hung-task"
        [[note]]
        say = "yes, by its workqueue"
        workqueue = "nvme-reset-wq"
        blocked_in = "nvme_rdma_error_recovery_work"
        at_least = "5s"
        [[note]]
        say = "yes, as any task"
        blocked_in = "nvme_rdma_error_recovery_work"
        [[note]]
        say = "no, as another task"
        task = "^dd$"
        blocked_in = "nvme_rdma_error_recovery_work""#;
    let (mut result, said) =
        run_on_two_guests(&[NVME_SETUP, STALLED_WRITE, body], "", ExpectedExit(3));
    let stuck = result["recovery"]["stuck"].to_string();
    assert_has(&stuck, "nvme_rdma_error_recovery_work");
    assert_has(&said, "After the last step, a task (kworker");
    result["checks"].as_array_mut().unwrap().remove(0);
    crate::assert_checks_hold_as_they_say(&result);
}

#[test]
#[ignore = "slow"]
fn a_task_that_moves_to_another_wait_has_not_recovered() {
    let body = r#"
        [[step]]
        start = "remove"
        peer = "echo 1 >/sys/class/nvme/nvme0/delete_controller"
        [[step]]
        watch = "90s"
        [[step]]
        remove = "stuck"
        [[step]]
        wait = { process = "remove", blocked_in = "nvme_shutdown_ctrl", at_least = "3s" }
        [[symptom]]
        process = "remove"
        blocked_in = "nvme_rdma_teardown_io_queues"
        at_least = "10s""#;
    let (result, said) = run_on_two_guests(&[NVME_SETUP, STALLED_WRITE, body], "", ExpectedExit(0));
    let hang = hang_of(&result, "remove");
    assert!(hang["recovered_at"].is_null(), "{hang}");
    assert!(hang["waits"].as_array().unwrap().len() > 1, "{hang}");
    assert_has(&said, "It moved to another wait");
}

#[test]
#[ignore = "slow"]
fn a_killable_wait_is_ended_by_the_signal_and_does_not_recover() {
    let body = r#"
        [[step]]
        add = "drop any name=vanish"
        [[step]]
        start = "df"
        peer = "df /run/m"
        [[step]]
        watch = "20s"
        [[step]]
        kill = "df"
        [[step]]
        wait = { process = "df", running = false }
        [[symptom]]
        process = "df"
        blocked_in = "rpc_wait_bit_killable"
        at_least = "3s""#;
    let (result, said) = run_on_two_guests(&[NFS_SETUP, body], "", ExpectedExit(0));
    let hang = hang_of(&result, "df");
    assert_eq!(hang["killable"], true, "{hang}");
    assert!(
        hang["killed_at"].is_number() && hang["recovered_at"].is_null(),
        "{hang}"
    );
    assert!(said.contains("a killable wait") && !said.contains("SIGKILL does not end"));
}

#[test]
#[ignore = "slow"]
fn a_hung_task_in_io_wait_is_a_finding_on_the_newest_kernel() {
    let body = r#"
        [[step]]
        peer = "echo 5 >/proc/sys/kernel/hung_task_timeout_secs; seq 1000000 1262143 >/run/data"
        [[step]]
        add = "drop any skip=500 name=vanish"
        [[step]]
        start = "write"
        peer = "dd if=/run/data of=/run/m/f bs=128K conv=fsync"
        [[step]]
        wait = { fault = "vanish", matches = 501 }
        [[step]]
        kill = "write"
        [[step]]
        watch = "40s"
        [[symptom]]
        kernel = "hung-task""#;
    let (result, _) = run_on_two_guests(
        &[NFS_SETUP, body],
        " --kernel debian-latest",
        ExpectedExit(0),
    );
    assert_has(&result["findings"][0]["title"], "I/O wait");
}

#[test]
#[ignore = "slow"]
fn one_large_write_is_stuck_only_while_none_of_its_data_moves() {
    let body = r#"
        [[step]]
        start = "moving"
        peer = "dd if=/dev/zero of=/dev/nvme0n1 bs=150M count=1 oflag=direct"
        [[step]]
        wait = { process = "moving", running = false }
        timeout = "3m"
        [[step]]
        add = "drop any skip=5000 name=vanish"
        [[step]]
        start = "stopped"
        peer = "dd if=/dev/zero of=/dev/nvme0n1 bs=50M count=1 oflag=direct"
        [[step]]
        watch = "30s"
        [[step]]
        remove = "vanish"
        [[step]]
        wait = { process = "stopped", running = false }
        timeout = "3m"
        [[symptom]]
        process = "stopped"
        blocked_in = "blkdev_write_iter"
        at_least = "4s"
        [[note]]
        process = "moving"
        blocked_in = "blkdev_write_iter"
        at_least = "4s""#;
    let (result, _) = run_on_two_guests(&[NVME_SETUP, body], "", ExpectedExit(0));
    assert!(hang_of(&result, "moving").is_null(), "{result}");
}

#[test]
#[ignore = "slow"]
fn a_signal_that_does_not_end_a_wait_does_not_make_it_killable() {
    let body = r#"
        [[step]]
        add = "drop any name=vanish"
        [[step]]
        start = "write"
        peer = "dd if=/dev/zero of=/dev/nvme0n1 bs=4k count=1 oflag=direct"
        [[step]]
        watch = "30s"
        [[step]]
        kill = "write"
        signal = "INT"
        [[step]]
        remove = "vanish"
        [[step]]
        wait = { process = "write", running = false }
        timeout = "2m"
        [[symptom]]
        process = "write"
        blocked_in = "blkdev_write_iter"
        at_least = "3s""#;
    let (result, _) = run_on_two_guests(&[NVME_SETUP, body], "", ExpectedExit(0));
    let hang = hang_of(&result, "write");
    assert!(hang["recovered_at"].is_number(), "{hang}");
    assert!(hang["killable"].is_null(), "{hang}");
}

#[test]
#[ignore = "slow"]
fn a_worker_in_interruptible_sleep_can_be_stuck() {
    let body = r#"
        [[step]]
        peer = "echo 1 >/sys/class/nvme/nvme0/reconnect_delay"
        [[step]]
        add = "mra cm.req service-timeout=code:30 count=1 name=busy"
        [[step]]
        add = "disconnect name=bye"
        [[step]]
        wait = { fault = "busy", hits = 1 }
        [[expect]]
        kernel = "hung-task"
        count = 0"#;
    let (result, _) = run_on_two_guests(&[NVME_SETUP, body], "", ExpectedExit(1));
    let stuck = &result["recovery"]["stuck"][0]["task"];
    assert_eq!(stuck["state"], "S", "{result}");
    assert!(stuck.to_string().contains("nvme_rdma_alloc_queue"));
}

#[test]
#[ignore = "slow"]
fn slow_calls_are_progress_and_a_wait_ended_by_a_signal_is_not_recovery() {
    let body = r#"
        [[step]]
        peer = "cd /run/m; touch $(seq 8)"
        [[step]]
        add = "delay rc.send dir=out by=1500ms name=slow"
        [[step]]
        start = "rm"
        peer = "rm -f /run/m/*"
        [[step]]
        wait = { process = "rm", running = false }
        timeout = "3m"
        [[step]]
        add = "drop any name=vanish"
        [[step]]
        start = "check"
        peer = "timeout -s KILL 6 df /run/m; sleep 4"
        [[step]]
        wait = { process = "check", running = false }
        [[symptom]]
        process = "check"
        blocked_in = "rpc_wait_bit_killable"
        at_least = "3s"
        [[note]]
        process = "rm"
        blocked_in = "rpc_wait_bit_killable"
        at_least = "10s""#;
    let (result, _) = run_on_two_guests(&[NFS_SETUP, body], "", ExpectedExit(0));
    assert!(hang_of(&result, "rm").is_null(), "{result}");
    let hang = hang_of(&result, "check");
    assert!(hang["killed_at"].is_number(), "{hang}");
}

#[test]
#[ignore = "slow"]
fn a_livelock_is_not_healthy() {
    let body = r#"
        [[step]]
        add = "disconnect rc.send dir=in name=bye"
        [[step]]
        start = "df"
        peer = "df /run/m"
        [[step]]
        watch = "20s"
        [[symptom]]
        process = "df"
        blocked_in = "rpc_wait_bit_killable"
        at_least = "10s""#;
    let (_, said) = run_on_two_guests(&[NFS_SETUP, body], "", ExpectedExit(3));
    assert_has(&said, "slow work or a livelock");
}

#[test]
#[ignore = "slow"]
fn a_wait_past_the_hung_task_timeout_with_no_report_is_healthy() {
    let body = r#"
        [[step]]
        peer2 = "head -c 8M /dev/zero >/run/export/f"
        [[step]]
        peer = "echo 4 >/proc/sys/kernel/hung_task_timeout_secs"
        [[step]]
        add = "drop any name=vanish skip=400"
        [[step]]
        start = "read"
        peer = "dd if=/run/m/f of=/dev/null bs=64k"
        [[step]]
        wait = { fault = "vanish", hits = 1 }
        [[step]]
        watch = "20s"
        [[step]]
        kill = "read"
        [[step]]
        remove = "vanish"
        [[step]]
        peer = "df /run/m"
        timeout = "3m"
        [[symptom]]
        kernel = "hung-task""#;
    let (result, _) = run_on_two_guests(&[NFS_SETUP, body], " --expect healthy", ExpectedExit(0));
    assert_eq!(result["verdict"], "healthy");
}

#[test]
#[ignore = "slow"]
fn a_second_guest_that_cannot_connect_afterwards_fails_the_run() {
    // From Linux 6.17 on, later connects wait while 128 are pending.
    let body = r#"
        [[step]]
        add = "mra cm.req service-port=7471 service-timeout=code:30 name=slow"
        [[step]]
        start = "storm"
        peer2 = "rockfall guest connect-storm ${peer.ip} --count 140"
        [[step]]
        wait = { fault = "slow", hits = 128 }
        [[expect]]
        kernel = "hung-task"
        count = 0"#;
    let (result, _) = run_on_two_guests(&[body], " --kernel debian-latest", ExpectedExit(1));
    let ports = &result["recovery"]["ports"];
    assert_eq!(ports[0]["state"], "works", "{ports}");
    assert_eq!(ports[1]["state"], "broken", "{ports}");
}
