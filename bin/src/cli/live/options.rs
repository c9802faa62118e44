//! The flags about faults, which `serve`, `connect`, `proxy` and `exec` share.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rockfall_fault::Rule;
use rockfall_host::CarrierSpec;

use super::Failure;

/// The rules, and the flags for their seed, the capture, the control socket and the carrier.
#[derive(Args)]
#[command(next_help_heading = "Faults")]
pub(in crate::cli) struct FaultOptions {
    /// A rule, such as 'drop cm.rep count=2'; repeat it for more
    #[arg(long = "fault", value_name = "RULE")]
    rules: Vec<String>,
    /// Exit 1 if a rule never fired
    #[arg(long)]
    pub(in crate::cli) require_hits: bool,
    /// The seed of every random choice [default: a new one, which is reported]
    #[arg(long, value_name = "N")]
    pub(in crate::cli) seed: Option<u64>,
    /// Capture every frame to this pcapng file
    #[arg(long, value_name = "FILE")]
    pub(in crate::cli) pcap: Option<PathBuf>,
    /// Listen for `rockfall ctl` here [default: in your runtime folder]
    #[arg(long, value_name = "PATH")]
    pub(in crate::cli) socket: Option<PathBuf>,
    /// Reach the peer's carrier through this QMP socket; in a proxy, side a's and then side b's
    #[arg(long, value_name = "PATH", conflicts_with_all = ["link_down_cmd", "link_up_cmd"])]
    qmp: Vec<PathBuf>,
    /// Take the peer's carrier away with this shell command; likewise once for each side
    #[arg(long, value_name = "CMD", requires = "link_up_cmd")]
    link_down_cmd: Vec<String>,
    /// Give the carrier back with this shell command
    #[arg(long, value_name = "CMD", requires = "link_down_cmd")]
    link_up_cmd: Vec<String>,
    /// Report in JSON
    #[arg(long, help_heading = None)]
    pub(in crate::cli) json: bool,
}

impl FaultOptions {
    pub(in crate::cli) fn rules(&self) -> Result<Vec<Rule>, Failure> {
        self.rules.iter().map(|line| parse_rule(line)).collect()
    }

    /// The given seed, or else a random one: with the same PSNs and ids, a peer would treat a
    /// restart as duplicates of the last run.
    pub(in crate::cli) fn seed_or_new(&self) -> u64 {
        (self.seed).unwrap_or_else(|| u64::from(RandomState::new().hash_one(()) as u32))
    }

    /// How to control the carrier of each of `N` links, in order. The default is the link's own.
    pub(in crate::cli) fn carriers<const N: usize>(&self) -> Result<[CarrierSpec; N], Failure> {
        if self.link_down_cmd.len() != self.link_up_cmd.len() {
            return Err(Failure::bad_input(
                "give a --link-up-cmd for each --link-down-cmd",
            ));
        }
        let commands = std::iter::zip(self.link_down_cmd.clone(), self.link_up_cmd.clone());
        let commands = commands.map(|(down, up)| CarrierSpec::Commands { down, up });
        let monitors = self.qmp.iter().cloned().map(CarrierSpec::Qmp);
        let mut specs = monitors.chain(commands);
        let carriers = std::array::from_fn(|_| specs.next().unwrap_or_default());
        match specs.next() {
            None => Ok(carriers),
            Some(_) => Err(Failure::bad_input(
                "give --qmp, or the link commands, at most once for each --link",
            )),
        }
    }
}

/// Parses one of the words in `table`, and lists them in the help.
pub(super) fn one_of<T>(table: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync,
{
    PossibleValuesParser::new(table.iter().map(|&(word, _)| word)).try_map(move |typed| {
        let row = table.iter().find(|(word, _)| *word == typed);
        row.map(|&(_, value)| value).ok_or("no such word")
    })
}

/// Reads a rule. The failure points at the mistake.
pub(super) fn parse_rule(line: &str) -> Result<Rule, Failure> {
    rockfall_format::parse_rule(line).map_err(Failure::bad_input)
}
