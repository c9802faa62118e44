//! What a peer's kernel can tell about its own health: its detectors, and what it has allocated.

use std::time::Duration;

use rockfall_format::{Detector, Leakable};
use rockfall_host::Monitor;
use serde_json::{Map, Value, json};

use super::{Command, Peer};
use crate::error::IoContext;
use crate::{LabError, Result};

/// A device or a resource, as `rdma -j` prints it.
type Entry = Map<String, Value>;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Prints the state of every RDMA device. A long list is cut short.
const DESCRIBE_RDMA: &str = r#"
show() { echo "\$ $*"; "$@" 2>&1 | sed -e '13{s/.*/[and more]/;q}'; }
show rdma link show
show rdma resource show
show rdma resource show qp
show rdma resource show cm_id
echo 'The counters that are not zero:'
cd /sys/class/infiniband && grep -s -v '^0$' */ports/*/counters/* */ports/*/hw_counters/* | grep -v /lifespan:
"#;

impl Peer {
    /// Fails with [`LabError::KernelLacks`] unless the detector is on.
    pub fn check_detector(&self, detector: Detector) -> Result<()> {
        let (file, is_on, option): (_, fn(&str) -> bool, _) = match detector {
            Detector::SlubDebug => (
                "/sys/kernel/slab/kmalloc-64/poison",
                |text| text == "1",
                "SLUB_DEBUG",
            ),
            Detector::Kfence => (
                "/sys/module/kfence/parameters/sample_interval",
                |text| text != "0",
                "KFENCE",
            ),
            // A kernel that is built for full preemption has no setting.
            Detector::Preempt if self.build.version.contains(" PREEMPT ") => return Ok(()),
            Detector::Preempt => (
                "/sys/kernel/debug/sched/preempt",
                |text| text.contains("(full)"),
                "PREEMPT_DYNAMIC",
            ),
        };
        match self.read(file) {
            Ok(text) if is_on(text.trim()) => Ok(()),
            Ok(_) | Err(LabError::Failed(_)) => {
                let argument = detector.kernel_argument();
                let remedy = format!("it needs CONFIG_{option}, and the argument {argument}");
                Err(self.lacks_error(&format!("the detector {detector}"), &remedy))
            }
            Err(error) => Err(error),
        }
    }

    /// Call this when a request has timed out. A guest has no watchdog for a CPU that spins with
    /// interrupts off, so an NMI makes its kernel panic, and print that CPU's stack. A kernel that
    /// has reported anything is left alone: its timers run, and so it reports its own lockups.
    pub fn expose_hard_lockup(&self) -> Result<()> {
        let is_silent = self.console().findings().is_empty();
        let Some(qmp) = self.nmi_monitor.as_ref().filter(|_| is_silent) else {
            return Ok(());
        };
        let note = "rockfall: the guest does not answer, so an NMI asks for its stack\n";
        self.console().push(note.as_bytes());
        let sent = Monitor::open(qmp).and_then(|mut it| it.execute("inject-nmi", json!({})));
        sent.map(drop).context("send an NMI through", qmp)
    }

    /// How many of `what` the kernel has now.
    pub fn count(&self, what: &Leakable) -> Result<u64> {
        match what {
            Leakable::Resources(kind) => {
                let all = count_resources(&self.resources(None)?, *kind);
                match kind {
                    None | Some("cq") => {
                        Ok(all.saturating_sub(count_core_cqs(&self.resources(Some("cq"))?)))
                    }
                    _ => Ok(all),
                }
            }
            Leakable::Slab(cache) => {
                // The objects in a CPU's own slabs count as in use until this flushes them.
                self.write(&format!("/sys/kernel/slab/{cache}/shrink"), "1")?;
                let text = self.read(&format!("/sys/kernel/slab/{cache}/objects"))?;
                let count = text
                    .split_whitespace()
                    .next()
                    .and_then(|it| it.parse().ok());
                count.ok_or_else(|| LabError::Failed(format!("{cache} has no count of objects")))
            }
        }
    }

    /// Whether a device's QP 1 is in the error state, in which no MAD leaves.
    pub fn has_qp1_in_error(&self, device: &str) -> Result<bool> {
        let has = |qp: &Entry, key, value: &str| qp.get(key).is_some_and(|it| it == value);
        let is_it = |qp: &Entry| {
            has(qp, "ifname", device) && has(qp, "type", "GSI") && has(qp, "state", "ERR")
        };
        Ok(self.resources(Some("qp"))?.iter().any(is_it))
    }

    /// The entries of `rdma resource show`: each device, or each resource of one kind.
    fn resources(&self, kind: Option<&str>) -> Result<Vec<Entry>> {
        let words = ["rdma", "-j", "resource", "show"].into_iter().chain(kind);
        let output = self.run(Command::new(words), COMMAND_TIMEOUT)?;
        serde_json::from_str(&output.stdout)
            .map_err(|error| LabError::Failed(format!("`rdma resource` gave no list: {error}")))
    }

    /// The links, resources and counters of the peer's RDMA devices, as text for a bug report. If
    /// the kernel blocks a command, this is the text up to there.
    pub fn describe_rdma(&self, timeout: Duration) -> Result<String> {
        let process = self.spawn(DESCRIBE_RDMA)?;
        let ending = match process.finish(timeout) {
            Ok(_) => "",
            Err(LabError::Timeout { .. }) => "[this did not finish]\n",
            Err(_) => "[the peer stopped]\n",
        };
        Ok(super::printable(&process.stdout()) + ending)
    }
}

/// Adds up one kind of resource, or all kinds, over the devices.
fn count_resources(devices: &[Entry], kind: Option<&str>) -> u64 {
    let is_counted = |key: &str| kind.map_or(key != "ifindex", |kind| key == kind);
    let counts = devices.iter().flatten().filter(|(key, _)| is_counted(key));
    counts.filter_map(|(_, count)| count.as_u64()).sum()
}

/// The RDMA core keeps a pool of CQs for NVMe and iSER until the device goes. Those are no leak.
fn count_core_cqs(cqs: &[Entry]) -> u64 {
    let owners = cqs.iter().filter_map(|cq| cq.get("comm")?.as_str());
    owners.filter(|it| it.contains("ib_core")).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_are_added_up_over_the_devices() {
        let json = r#"[{"ifindex":4,"ifname":"rxe0","pd":1,"qp":3},{"ifindex":5,"qp":2}]"#;
        let devices: Vec<Entry> = serde_json::from_str(json).unwrap();
        let counts = [Some("qp"), Some("srq"), None].map(|kind| count_resources(&devices, kind));
        assert_eq!(counts, [5, 0, 6]);
    }
}
