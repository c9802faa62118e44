//! Writes a failure as a scenario, and runs that to see how well it shows the failure again.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rockfall_format::document::Document;
use rockfall_report::hunt::{HuntFinding, ReplayCounts};
use rockfall_report::record::Verdict;
use rockfall_scenario::runner::Folder;

use crate::HuntError;
use crate::admission::Priority;
use crate::draw::TrialPlace;
use crate::failure::TrialFailure;
use crate::supervisor::Purpose;
use crate::trial::{JudgedTrial, TempFolder, TrialRunner, empty_folder};

/// How often a finding's scenario is run. In the simulator, once says it all.
const REPLAYS: usize = 3;

/// A trial that failed, and its failure.
pub(crate) struct FailedTrial {
    pub(crate) trial: JudgedTrial,
    pub(crate) failure: TrialFailure,
}

impl FailedTrial {
    /// Whether the program that seemed hung may only have needed more time than it got.
    pub(crate) fn lacks_last_wait(&self) -> bool {
        self.failure.needs_last_wait.is_some() && self.trial.plan.last_waits.is_none()
    }
}

impl TrialRunner<'_> {
    /// `drawn` is the number of faults before shrinking. A hunt that has been stopped writes the
    /// scenario, and does not run it.
    ///
    /// There is no finding if a program that seemed hung ends during the last wait. Later trials
    /// then have that wait too, and the seed must be tried again.
    pub(crate) fn save_finding(
        &self,
        failed: &FailedTrial,
        drawn: usize,
    ) -> Result<Option<HuntFinding>, HuntError> {
        let FailedTrial { trial, failure } = failed;
        let (seed, schedule) = (trial.seed, &trial.plan.schedule);
        let name = format!("{}-seed-{seed}", failure.kind);
        let folder = empty_folder(&self.hunt.folder.join(&name))?;
        let document =
            (self.template).finding(seed, &trial.plan, trial.outcome.record.steps.len(), failure);
        let replayed = self.replay(failed, &document, &folder)?;
        if replayed.runs == 0 {
            // A run that was cut short leaves a folder with no verdict.
            empty_folder(folder.path())?.write_scenario(self.template.as_file(&document).text())?;
        } else if replayed.shown == 0 && failed.lacks_last_wait() {
            self.template.wait_in_every_trial();
            drop(TempFolder(folder));
            return Ok(None);
        }
        if let Some(evidence) = &trial.evidence {
            evidence.move_to(&folder.path().join("as-found"))?;
        }
        Ok(Some(HuntFinding {
            kind: failure.kind,
            what: failure.what.clone(),
            signature: failure.signature.clone(),
            needs: match failure.depends_on_faults {
                true => trial.fired.kinds(),
                false => BTreeSet::new(),
            },
            count: 1,
            seeds: vec![seed],
            found_at: 0.0,
            rules: self.template.describe(schedule),
            drawn,
            scenario: format!("{name}/scenario.toml"),
            replays: replayed.shown > 0,
            replayed: Some(replayed),
        }))
    }

    /// The first run's evidence goes into `folder`.
    fn replay(
        &self,
        failed: &FailedTrial,
        document: &Document,
        folder: &Folder,
    ) -> Result<ReplayCounts, HuntError> {
        let runs = if self.targets.place == TrialPlace::Simulator {
            1
        } else {
            REPLAYS
        };
        let (begun, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let is_shown = |is_first: bool| {
            let other = (!is_first)
                .then(|| self.temporary_folder(failed.trial.seed))
                .transpose()?;
            let folder = Some(other.as_ref().map_or(folder, |it| &it.0));
            let run = self.judge(
                document,
                &failed.trial.plan,
                Purpose::Replay,
                (folder, None),
                self.hunt.interrupted,
            )?;
            Ok(run.record.verdict == Verdict::Reproduced
                || run
                    .failure
                    .is_some_and(|it| it.signature == failed.failure.signature))
        };
        let run_next = || {
            let index = begun.fetch_add(1, Ordering::Relaxed);
            let result: Option<Result<bool, HuntError>> =
                (index < runs).then(|| is_shown(index == 0));
            results
                .lock()
                .extend(result.filter(|_| !self.hunt.is_interrupted()));
        };
        let has_work = || begun.load(Ordering::Relaxed) < runs && !self.hunt.is_interrupted();
        (self.admission).run(Priority::Finding, has_work, run_next, || {});
        let results = results
            .into_inner()
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        Ok(ReplayCounts {
            runs: results.len(),
            shown: results.iter().filter(|is_shown| **is_shown).count(),
        })
    }
}
