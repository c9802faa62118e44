//! The command that plays a run again.

use std::borrow::Cow;

use rockfall_host::CarrierSpec;
use rockfall_lab::Accel;

use super::{Guests, Machine, Place, Run};
use crate::file::{LIBRARY, Scenario};

/// A line for `sh`. A scenario that others cannot be expected to have is named `scenario.toml`.
pub(super) fn command(run: &Run, scenario: &Scenario) -> String {
    let (source, settings) = (run.source, run.settings);
    let is_bundled =
        (LIBRARY.iter()).any(|it| (it.name, it.text) == (source.name(), source.text()));
    // A copy elsewhere would not find the programs that lie next to the file.
    let beside_programs = source.text().contains("${here}").then(|| source.origin());
    let named = is_bundled.then(|| source.name()).or(beside_programs);
    let mut line = Line(format!(
        "rockfall run {}",
        quote(named.unwrap_or("scenario.toml"))
    ));
    if named.is_some() {
        let params = settings.params.iter();
        line.flags("--set", params.map(|(key, value)| format!("{key}={value}")));
        line.flags("--fault", &settings.faults);
        line.flags("--seed", [scenario.seed]);
    }
    if settings.control {
        line.0 += " --no-faults";
    }
    line.flags("--expect", run.expected);
    match run.place {
        Place::Guests(guests) => line.guests(guests),
        Place::Machine(machine) => line.machine(machine),
        place => line.flags("--on", [place]),
    }
    line.0
}

struct Line(String);

impl Line {
    fn flags(&mut self, flag: &str, values: impl IntoIterator<Item: ToString>) {
        for value in values {
            self.0 += &format!(" {flag} {}", quote(&value.to_string()));
        }
    }

    fn guests(&mut self, guests: &Guests) {
        self.flags("--kernel", guests.kernel.iter().map(|it| &it.build().name));
        self.flags("--modules", guests.modules.iter().map(|it| it.display()));
        self.flags("--append", &guests.append);
        self.flags("--cpus", guests.cpus);
        self.flags("--memory", guests.memory_mib.map(|mib| format!("{mib}M")));
        self.flags(
            "--accel",
            Some(guests.accel).filter(|it| *it != Accel::Auto),
        );
    }

    /// The user's own commands may hold secrets, and a report is made to be passed on.
    fn machine(&mut self, machine: &Machine) {
        self.flags("--on", [&machine.link]);
        self.flags("--ip", [machine.address]);
        self.flags("--peer-ip", [machine.peer]);
        self.flags("--peer-device", &machine.device);
        self.0 += r#" --peer-shell "$PEER_SHELL""#;
        if matches!(machine.carrier, CarrierSpec::Commands { .. }) {
            self.0 += r#" --link-down-cmd "$LINK_DOWN" --link-up-cmd "$LINK_UP""#;
        }
    }
}

/// No argument can hold a NUL, which alone cannot be quoted.
fn quote(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}
