//! Stock `ib_write_bw` under `rockfall exec`, against the same on rxe. Its server and its client are
//! both in one guest, with a path MTU of 4096, and all else is perftest's default.

use std::time::Duration;

use rockfall_lab::{Guest, Link};

use crate::{BenchRow, BenchTarget, Result, Setup, perftest};

const TIMEOUT: Duration = Duration::from_secs(300);
const ON_RXE: &[&str] = &[];
const UNDER_EXEC: &[&str] = &["rockfall", "exec", "--private", "--"];

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let folder = rockfall_host::private_folder()?;
    let mut options = super::guest_options(setup, Link::Relayed(folder.path().join("link")))?;
    options.mtu = 9000;
    let guest = Guest::boot(&options, &mut drop)?;
    let (address, messages) = (options.nics[0].addresses[0].0, setup.full_or_quick(3000, 5));
    let sh = |wrapper: &[&str], script: &str| {
        let command = rockfall_lab::Command::new([wrapper, &["sh", "-ec", script]].concat());
        guest.run(command, TIMEOUT)
    };
    // perftest does not check its data. rping does, with the same kind of WRITE.
    let rping = format!("rping -V -C 3 -S 65000 -a {address}");
    sh(
        UNDER_EXEC,
        &format!("{rping} -s & until {rping} -c; do kill -0 $!; sleep 0.2; done; wait $!"),
    )?;
    let (program, listening) = (perftest::write_bw(messages), perftest::LISTENING);
    let script = format!(
        "{program} >/dev/null &
        until grep -q '{listening}' /proc/net/tcp; do kill -0 $!; sleep 0.2; done
        {program} {address}
        wait $!"
    );
    let rate = |wrapper| perftest::parse_gbps(&sh(wrapper, &script)?.stdout, messages);
    let labels = ["ib_write_bw under exec, in a guest", "on rxe there"];
    let round = || Ok([rate(UNDER_EXEC)?, rate(ON_RXE)?]);
    setup.compare("Gb/s", labels, BenchTarget::RatioAtLeast(1.0), round)
}
