//! Saved boots: what is unique to each resumed guest, and when the lab boots cold instead.

use std::fs;
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rockfall_lab::{Cache, Kernel, KernelSpec};
use rockfall_tests::command::finish;
use rockfall_tests::guest::{self, GuestOptions, Link};

use crate::fixtures::{SmallKernel, folder_with_qemu_wrapper, rockfall_with_qemu_wrapper, sh};

const RARP_ETHERTYPE: [u8; 2] = [0x80, 0x35];

/// Tries up to five boots: on a busy machine, a boot whose clocks went wrong is not saved.
fn boot_until_saved(cache: &Path, boot: impl Fn()) {
    let is_saved = |_| {
        boot();
        !sh(cache, "ls boots || true").is_empty()
    };
    assert!((0..5).any(is_saved), "no boot was saved");
}

#[test]
fn a_resumed_guest_has_this_runs_settings_and_a_new_build_boots_cold() {
    let small = SmallKernel::new();
    let (tree, cache) = (small.make_build_tree(), small.path().join("cache"));
    fs::create_dir(&cache).unwrap();
    let (template, folder) = guest::lone_guest("debian-6.1");
    let options = || {
        let (spec, cache) = (KernelSpec::Tree(tree.clone()), Cache::at(&cache).unwrap());
        let mut options = template.clone();
        options.kernel = Kernel::obtain(&spec, None, &cache, &mut drop).unwrap();
        (options.cold_boot, options.shared) = (false, Some(small.path().to_owned()));
        options
    };
    boot_until_saved(&cache, || assert!(!guest::boot(&options()).is_resumed()));

    let [first, second] = [2000, 4200].map(|mtu| {
        let (mut options, own_folder) = (options(), folder.path().join(mtu.to_string()));
        fs::create_dir(&own_folder).unwrap();
        (options.mtu, options.nics[0].link) = (mtu, Link::Stream(own_folder.join("link")));
        options.shared = Some(own_folder.clone());
        check_resume_and_read_boot_id(&options, &own_folder)
    });
    assert_ne!(first, second);

    sh(
        &tree,
        "cp -p $(find . -name rdma_rxe.ko) old; cp -p old $(find . -name rdma_rxe.ko)",
    );
    assert!(!guest::boot(&options()).is_resumed());
}

fn check_resume_and_read_boot_id(options: &GuestOptions, shared: &Path) -> String {
    let link = UnixListener::bind(shared.join("link")).unwrap();
    let (file, mtu) = (shared.with_file_name("file"), format!("{}\n", options.mtu));
    fs::write(&file, &mtu).unwrap();
    let before = UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let guest = guest::boot(options);
    assert!(guest.is_resumed());
    let id = guest.read("/proc/sys/kernel/random/boot_id").unwrap();
    assert!(guest.sh("date +%s%N").trim().parse::<u128>().unwrap() > before);
    assert_eq!(guest.read("/sys/class/net/eth0/mtu").unwrap(), mtu);
    assert_eq!(guest.read(file.to_str().unwrap()).unwrap(), mtu);
    guest.sh("touch $ROCKFALL_SHARED/written");
    assert!(shared.join("written").exists());
    assert!(guest.port_is_active(guest.port()).unwrap());
    let console = guest.console().text();
    let (saved, _) = console.split_once("rockfall: resumed").unwrap();
    assert!(saved.contains("Linux version 6.1"), "{console}");
    guest.assert_no_findings();
    drop(guest);

    let mut stream = Vec::new();
    link.accept().unwrap().0.read_to_end(&mut stream).unwrap();
    let mut frames = &stream[..];
    while let Some((length, rest)) = frames.split_first_chunk() {
        assert_ne!(rest[12..14], RARP_ETHERTYPE);
        frames = &rest[u32::from_be_bytes(*length) as usize..];
    }
    id
}

/// The fake QEMU logs each start, and gives a resumed guest the wrong memory size.
#[test]
fn a_refused_or_damaged_saved_boot_is_replaced_by_a_cold_boot() {
    let lines = r#"
case "\$*" in
*-incoming*) echo resumed >>$PWD/starts; set -- "\$@" -m 512M ;;
*) echo cold >>$PWD/starts ;;
esac"#;
    let lab = folder_with_qemu_wrapper(lines);
    let folder = lab.path();
    let _slot = guest::slots::<1>();
    let starts = || {
        let line = "lab shell --accel tcg -- rping -c -a 192.0.2.1 -C 1";
        let mut command = rockfall_with_qemu_wrapper(folder, line);
        command.env_remove("ROCKFALL_COLD_BOOT");
        finish(&mut command).exited(0);
        lab.sh("cat starts; rm starts")
    };
    boot_until_saved(folder, || assert_eq!(starts(), "cold\n"));
    assert_eq!(starts(), "resumed\ncold\n");
    lab.sh("echo rot | dd of=$(echo boots/*) bs=1 seek=9999999 conv=notrunc");
    assert_eq!(starts(), "cold\n");
}
