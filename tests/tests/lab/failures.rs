//! Boots that fail, and `lab` commands that are killed. No QEMU may keep running.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rockfall_lab::{Cache, Guest, GuestOptions, Kernel, KernelSpec, LabError, Link};
use rockfall_tests::command::{Running, finish, rockfall};
use rockfall_tests::guest;
use rockfall_tests::output::assert_has;

use crate::fixtures::{
    folder_with_qemu_wrapper, pids_of, qemu_pids, rockfall_with_qemu_wrapper, sh, wait_until,
};

fn boot_error(change: impl FnOnce(&mut GuestOptions)) -> LabError {
    let (mut options, folder) = guest::lone_guest("debian-6.1");
    // `qemu_pids` finds this test's QEMU by this path in its arguments.
    options.qmp.push(folder.path().join("qmp"));
    change(&mut options);
    let _slot = guest::slots::<1>();
    let error = Guest::boot(&options, &mut drop)
        .err()
        .expect("the guest booted");
    assert_eq!(qemu_pids(folder.path()), [0; 0]);
    error
}

#[test]
fn a_missing_qemu_names_its_package() {
    guest::kernel("debian-6.1");
    let refused = finish(rockfall(["lab", "shell"]).env("PATH", "/nowhere"));
    refused
        .exited(3)
        .said("qemu-system-x86_64 is not installed")
        .said("apt install qemu-system-x86");
}

#[test]
fn a_guest_that_never_boots_times_out() {
    let error = boot_error(|options| {
        options.append = "rdinit=/absent root=/dev/absent rootwait".into();
        options.boot_timeout = Duration::from_secs(2);
    });
    assert!(matches!(error, LabError::Timeout { .. }), "{error}");
    assert_has(&error, "the console");
}

#[test]
fn a_guest_that_dies_while_booting_shows_its_console() {
    let error = boot_error(|options| options.append = "rdinit=/absent".into()).to_string();
    assert!(
        error.starts_with("the guest stopped while booting"),
        "{error}"
    );
    assert_has(&error, "Kernel panic - not syncing");
}

#[test]
fn an_error_from_qemu_is_quoted() {
    let error = boot_error(|options| options.qmp.push("/nowhere/qmp".into())).to_string();
    assert_has(&error, "QEMU said:");
    assert_has(&error, "/nowhere/qmp");
}

#[test]
fn options_that_cannot_work_are_bad_input() {
    let changes: [fn(&mut GuestOptions); 9] = [
        |options| options.cpus = 0,
        |options| options.memory_mib = 255,
        |options| options.shared = Some("/nowhere".into()),
        |options| options.shared = Some("/".into()),
        |options| options.nics[0].link = Link::Stream("/nowhere".into()),
        |options| options.nics.clear(),
        |options| options.nics = vec![options.nics[0].clone(); 5],
        |options| options.bond = true,
        |options| options.memory_mib = u32::MAX,
    ];
    for error in changes.map(boot_error) {
        assert!(matches!(error, LabError::BadInput(_)), "{error}");
    }
}

#[test]
fn an_image_without_its_modules_says_what_it_lacks() {
    let error = boot_error(|options| {
        let image = KernelSpec::Image(guest::kernel("debian-6.12").image().into());
        options.kernel = Kernel::obtain(&image, None, &Cache::user().unwrap(), &mut drop).unwrap();
    });
    assert!(matches!(error, LabError::KernelLacks { .. }), "{error}");
    assert!(
        error
            .to_string()
            .ends_with("CONFIG_9P_FS, or give its modules with --modules")
    );
}

#[test]
fn no_qemu_outlives_a_lab_that_is_interrupted_or_killed() {
    guest::kernel("debian-6.1");
    let _slot = guest::slots::<1>();
    for (signal, kills_tether_too) in [
        (Signal::SIGINT, false),
        (Signal::SIGKILL, false),
        (Signal::SIGKILL, true),
    ] {
        let temporary = tempfile::tempdir().unwrap();
        let (folder, runtime) = (temporary.path(), tempfile::tempdir().unwrap());
        let mut command = rockfall(["lab", "shell", "--accel", "tcg", "--", "sleep", "1000"]);
        let lab = Running::start(
            command
                .env("TMPDIR", folder)
                .env("XDG_RUNTIME_DIR", runtime.path()),
        );
        wait_until("QEMU runs", || !qemu_pids(folder).is_empty());
        if kills_tether_too {
            // The tether is the process that ends QEMU if the lab dies. Stop the lab first, so that
            // the lab cannot end QEMU when the tether dies.
            lab.signal(Signal::SIGSTOP);
            kill(
                Pid::from_raw(pids_of("rockfall-under-test", folder)[0]),
                signal,
            )
            .unwrap();
        }
        lab.signal(signal);
        let finished = lab.wait();
        wait_until("QEMU has gone", || qemu_pids(folder).is_empty());
        if !kills_tether_too {
            wait_until("its files have gone", || {
                sh(folder, "find . -type f || echo").is_empty()
            });
        }
        if signal == Signal::SIGINT {
            finished.exited(3).said("error: interrupted");
            assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
        }
    }
}

/// The fake QEMU behaves as the real one does on a machine where KVM opens but does not work.
#[test]
fn a_broken_kvm_falls_back_to_tcg_and_is_not_tried_again() {
    let lines = r#"
case "\$*" in *"-accel kvm"*) echo "KVM internal error. Suberror: 1" >&2; set -- -S "\$@" ;; esac
for word; do shift; case \$word in kvm) word=tcg ;; host) word=max ;; esac; set -- "\$@" "\$word"; done"#;
    let folder = folder_with_qemu_wrapper(lines);
    let shell = |accel| {
        let line = format!("lab shell --accel {accel} -- true");
        Running::start(&mut rockfall_with_qemu_wrapper(folder.path(), &line))
    };
    let _slot = guest::slots::<1>();
    let refused = shell("kvm").wait().exited(3).said("give --accel tcg");
    let kvm_opens = !refused.stderr.contains("cannot open /dev/kvm");
    let first = shell("auto").wait().exited(0).said("(tcg)");
    assert_eq!(
        first.stderr.contains("KVM does not run guests here"),
        kvm_opens
    );
    let mut second = shell("auto");
    second.wait_for("booting");
    assert!(!second.interrupt().said("(tcg)").stderr.contains("(kvm)"));
}
