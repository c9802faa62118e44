//! UCX, libfabric, Open MPI and Mooncake on several nodes and NICs.

use std::path::Path;
use std::process::Command;

use rockfall_tests::command::{Finished, finish};
use serde_json::{Value, json};

use crate::nodes::fabric;
use crate::user::{UCX_PERFTEST, User, report};

const UCX: &str = "UCX_TLS=rc_verbs,ud_verbs,self";
const MOONCAKE: &str = "mooncake-transfer-engine-non-cuda==0.3.13.post1";

#[test]
fn ucx_sends_large_messages_on_both_rails() {
    let user = User::new();
    let _fabric = fabric(&user);
    // These rules never fire. They count the full packets on each NIC.
    let count = |nic| format!("--fault 'drop rc nic={nic} min-size=4096 chance=0%'");
    let (perftest, flags) = (
        format!("env {UCX} {UCX_PERFTEST}"),
        [1, 2].map(count).join(" "),
    );
    let client = user
        .pair(
            &format!("--node 2 -- {perftest}"),
            &format!(
                "--node 1 --json {flags} -- {perftest} 127.0.0.4 -t tag_bw -s 1048576 -n 8 -w 0"
            ),
        )
        .said("Final:");
    // The eight messages are 2048 packets.
    for rule in report(&client)["rules"].as_array().unwrap() {
        assert!(rule["matches"].as_u64() > Some(900), "{rule}");
    }
}

#[test]
fn libfabric_has_a_domain_for_each_nic() {
    let user = User::new();
    let fi_info = "rockfall exec --node 2 --nics 2 -- fi_info -p verbs";
    user.ok(&format!("{fi_info} -t FI_EP_DGRAM"))
        .said("domain: rxe0-dgram")
        .said("domain: rxe1-dgram");
    user.ok(&format!("{fi_info} -t FI_EP_MSG -s 127.0.1.4"))
        .said("domain: rxe1\n");
}

/// Runs `allreduce.c` with a rank on each of four nodes.
fn allreduce(user: &User, command: &str) -> Finished {
    user.run(&format!(
        r#"export {UCX} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        rockfall exec --private -- mpirun -n 4 --oversubscribe --bind-to none \
            --mca mpi_yield_when_idle 1 --mca btl self \
            --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
            sh -c 'exec rockfall exec --node $((OMPI_COMM_WORLD_RANK + 1)) -- ./allreduce "$0"' '{command}'"#
    ))
}

#[test]
#[ignore = "waits for UCX's retries, with four ranks that poll"]
fn of_four_mpi_ranks_only_the_two_that_are_parted_fail() {
    let user = User::new();
    user.put("allreduce.c", include_str!("allreduce.c"));
    user.ok("mpicc -Wall -Werror -o allreduce allreduce.c");
    let right = |job: &Finished, what: &str| job.stdout.matches(&format!("{what} right")).count();
    let pairs = |job: &Finished| {
        ["0-1", "0-3", "1-2", "1-3", "2-3", "0-2"].map(|pair| right(job, &format!("pair {pair}")))
    };

    let connected = allreduce(&user, "true")
        .exited(0)
        .said("rank 3 at 127.0.0.8");
    assert_eq!(
        (right(&connected, "all"), pairs(&connected)),
        (4, [2; 6]),
        "{connected:?}"
    );

    let partitioned = allreduce(&user, "rockfall ctl add drop any between=a,c")
        .said("transport retry counter exceeded");
    assert_ne!(partitioned.code, Some(0));
    let expected = (4, [2, 2, 2, 2, 2, 0]);
    assert_eq!(
        (right(&partitioned, "all"), pairs(&partitioned)),
        expected,
        "{partitioned:?}"
    );
}

#[test]
#[ignore = "installs Mooncake from PyPI, and waits for two outages of 7 s"]
fn mooncake_delivers_every_byte_while_either_node_loses_a_nic() {
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mooncake");
    finish(
        Command::new("/usr/bin/python3")
            .args(["-m", "venv"])
            .arg(&venv),
    )
    .exited(0);
    finish(Command::new(venv.join("bin/pip")).args(["install", "--no-deps", MOONCAKE])).exited(0);
    let user = User::new();
    // The build folder may be one that the user cannot enter.
    (user.admin).ok(&format!(
        "cp -r '{}'/lib/python3*/site-packages .",
        venv.display()
    ));
    user.put("failover.py", include_str!("mooncake_failover.py"));
    for side in ["a", "b"] {
        let job = user
            .ok(&format!(
                "PYTHONPATH=$PWD/site-packages rockfall exec --private --node 1 --nics 2 -- \\
                    /usr/bin/python3 failover.py {side}"
            ))
            .said("async event port error for context rxe1");
        let lines = job.stdout.lines();
        let transfers = Vec::from_iter(lines.map(|it| serde_json::from_str::<Value>(it).unwrap()));
        for transfer in &transfers {
            let outcome = (&transfer["statuses"], &transfer["intact"]);
            assert_eq!(outcome, (&json!([0, 0, 0]), &json!(true)), "{job:?}");
        }
        let of_phase = |phase| transfers.iter().filter(move |it| it["phase"] == phase);
        for nic in [0, 1] {
            assert!(
                of_phase("before").any(|it| it["packets"][nic] != 0),
                "{job:?}"
            );
        }
        assert!(of_phase("during").count() > 1, "{job:?}");
        assert_eq!(of_phase("after").count(), 4);
        let seconds = transfers.iter().filter_map(|it| it["seconds"].as_f64());
        let longest = seconds.fold(0.0, f64::max);
        println!(
            "side {side}: {} transfers, the longest {longest} s",
            transfers.len()
        );
    }
}
