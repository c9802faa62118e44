//! `doctor`, the completions and the man pages.

use rockfall_tests::netns::Namespace;
use rockfall_tests::output::named;
use rockfall_tests::work_dir::WorkDir;
use serde_json::Value;

use crate::reference::help_texts;

/// The problems that `doctor` reports for the check `name`. `prefix` begins the shell line, to set
/// variables or drop privileges.
#[track_caller]
fn problems(net: &Namespace, prefix: &str, name: &str) -> String {
    let line = format!("{prefix} \"$PWD/bin/rockfall\" doctor --json");
    let report = net.ok(&line).json();
    let check = named(&report["checks"], name);
    let problems = check["problems"].as_array().unwrap();
    assert_eq!(check["works"], problems.is_empty());
    Vec::from_iter(problems.iter().filter_map(Value::as_str)).join("\n")
}

#[test]
fn doctor_passes_every_check_here_except_perhaps_kvm() {
    let output = Namespace::create().ok("rockfall doctor").stdout;
    for line in output.lines().skip(1).take_while(|line| !line.is_empty()) {
        let words = Vec::from_iter(line.split_whitespace());
        assert!(words[1] == "yes" || words[0] == "kvm", "{output}");
    }
    assert!(output.contains("ibv_devices sees rxe0"), "{output}");
}

#[test]
fn doctor_names_each_remedy() {
    let net = Namespace::create();
    net.ok(r"mkdir old 'a b'; printf '#!/bin/sh\necho QEMU emulator version 6.2.0\n' >old/qemu-system-x86_64
        chmod +x old/*");
    let no_capability = "setpriv --bounding-set=-all --inh-caps=-all";
    for (prefix, name, remedy) in [
        ("PATH=/none", "guests", "apt install qemu-system-x86"),
        ("PATH=/none", "programs", "apt install rdmacm-utils"),
        ("PATH=$PWD/old:$PATH", "guests", "is 6.2; install 7.2"),
        (
            "PATH=/none ROCKFALL_CACHE=empty",
            "kernel",
            "ROCKFALL_DEBIAN_MIRROR",
        ),
        (r#"XDG_RUNTIME_DIR="$PWD/a b""#, "exec", "XDG_RUNTIME_DIR"),
        ("TMPDIR=/none", "simulator", "TMPDIR"),
        (no_capability, "raw", "setcap"),
        (no_capability, "tap", "ip tuntap add"),
    ] {
        let problems = problems(&net, prefix, name);
        assert!(problems.contains(remedy), "{prefix}: {problems}");
    }
    let _holds_udp_port = net.start("serve --service rping --link udp --ip 127.47.91.1/8");
    assert!(problems(&net, "", "udp").contains("rdma_rxe"));
}

#[test]
fn bash_completes_public_commands_and_their_flags() {
    let work_dir = WorkDir::new();
    work_dir.sh("rockfall completions bash >script").exited(0);
    let completions_of = |words: &str| {
        let script = format!(
            r#". ./script; COMP_WORDS=(rockfall {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _rockfall rockfall "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        work_dir.write("try", script);
        work_dir.sh("bash try").exited(0).stdout
    };
    assert_eq!(completions_of("hold-"), "\n", "a hidden command");
    assert_eq!(completions_of("doc"), "doctor\n");
    assert_eq!(completions_of("run --no-"), "--no-faults\n");
    for shell in ["zsh", "fish"] {
        let script = work_dir.ok(&format!("completions {shell}")).stdout;
        assert!(script.contains("no-faults") && !script.contains("hold-device"));
    }
    work_dir.run("completions csh").exited(2).said("bash");
}

#[test]
fn every_public_command_has_a_man_page() {
    let work_dir = WorkDir::new();
    work_dir.sh("mkdir man; rockfall man-pages man").exited(0);
    let helps = help_texts(&[]);
    assert_eq!(
        work_dir.path("man").read_dir().unwrap().count(),
        helps.len()
    );
    for (command, _) in helps {
        let name = String::from_iter(command.iter().map(|word| format!("-{word}")));
        assert!(work_dir.path(&format!("man/rockfall{name}.1")).exists());
    }
    let page = work_dir
        .sh("man --warnings -l man/rockfall-run.1")
        .exited(0);
    assert_eq!(page.said("--no-faults").stderr, "");
}
