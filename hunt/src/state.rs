//! `hunt.json`: what a hunt has tried and found, and so where it resumes.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Instant;

use rockfall_format::Scenario;
use rockfall_report::hunt::{
    FILE, HuntFinding, HuntReport, KnownFinding, MOST_LISTED, ReachedSoFar, UnclearSeed, VERSION,
    list_seeds,
};
use rockfall_scenario::runner::{Folder, Place, cannot_write, replace_json};
use serde::{Deserialize, Serialize};

use crate::reached::Reached;
use crate::trial::JudgedTrial;
use crate::{Hunt, HuntError, Shard};

const PAGE: &str = "report.html";
/// The most things of one kind that are kept as reached. Others are ignored.
const MOST_REACHED: usize = 2000;

#[derive(Default, Serialize, Deserialize)]
struct StateFile {
    #[serde(flatten)]
    report: HuntReport,
    resume: ResumePoint,
}

#[derive(Default, Serialize, Deserialize)]
struct ResumePoint {
    /// A hash of the scenario as it is run, and of the guests' settings.
    digest: String,
    /// A checksum of the kernel's modules, which can be rebuilt without a new `uname`.
    #[serde(default)]
    modules: Option<u32>,
    /// How many of the shard's seeds, from its first, have all been tried.
    without_gap: u64,
    /// The positions in the shard of the later seeds that have been tried.
    beyond: BTreeSet<u64>,
}

pub(crate) struct HuntState {
    folder: PathBuf,
    shard: Shard,
    file: StateFile,
    /// When `seconds` was last brought up to date.
    timed_at: Instant,
    is_saved: bool,
    /// Keeps a second hunt out of the folder.
    _lock: File,
}

impl HuntState {
    pub(crate) fn open(hunt: &Hunt, scenario: &Scenario) -> Result<Self, HuntError> {
        let folder = hunt.folder.to_owned();
        let refuse = |why: &str| HuntError::FolderTaken {
            folder: folder.clone(),
            why: why.to_owned(),
        };
        if !folder.join(FILE).exists() {
            Folder::claim(&folder)?;
        }
        let lock = File::open(&folder).map_err(|error| cannot_write(&folder, &error))?;
        // A file system that has no locks is no reason to refuse a hunt.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(refuse("is in use by a hunt that is running"));
        }
        let fresh = StateFile::new(hunt, scenario);
        let mut file = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => fresh,
            read => {
                let earlier = read.and_then(|json| Ok(serde_json::from_slice(&json)?));
                let earlier = earlier.map_err(|error| {
                    refuse(&format!("has a {FILE} that cannot be read: {error}"))
                })?;
                fresh
                    .resume_from(earlier)
                    .map_err(|what| refuse(&format!("holds a hunt with another {what}")))?
            }
        };
        file.report.seeds = hunt.shard.count_up_to(hunt.seeds);
        file.report.out_of_time = false;
        let mut state = Self {
            folder,
            shard: hunt.shard,
            file,
            timed_at: Instant::now(),
            is_saved: false,
            _lock: lock,
        };
        state.save()?;
        Ok(state)
    }

    pub(crate) fn report(&self) -> &HuntReport {
        &self.file.report
    }

    /// The first seed above `seed` that this hunt has yet to try.
    pub(crate) fn untried_after(&self, seed: u64) -> Option<u64> {
        let StateFile { report, resume } = &self.file;
        let mut positions = self.shard.count_up_to(seed).max(resume.without_gap)..report.seeds;
        let untried = positions.find(|position| !resume.beyond.contains(position));
        untried.map(|position| self.shard.seed(position))
    }

    /// How long the hunt has run, earlier commands in this folder included.
    pub(crate) fn seconds(&mut self) -> f64 {
        let before = std::mem::replace(&mut self.timed_at, Instant::now());
        self.file.report.seconds += (self.timed_at - before).as_secs_f64();
        (self.file.report.seconds * 1000.0).round() / 1000.0
    }

    /// Counts a trial's seed as tried, with its faults and what it reached.
    fn note_tried(&mut self, trial: &TrialSummary) {
        let StateFile { report, resume } = &mut self.file;
        report.tried += 1;
        resume.beyond.insert(self.shard.position(trial.seed));
        while resume.beyond.remove(&resume.without_gap) {
            resume.without_gap += 1;
        }
        for (kind, has_fired) in &trial.faults {
            let counts = report.faults.entry(kind.clone()).or_default();
            counts.drawn += 1;
            counts.fired += u64::from(*has_fired);
        }
        self.note_reached(&trial.reached);
    }

    pub(crate) fn note_reached(&mut self, reached: &Reached) {
        let (at, report) = (self.seconds(), &mut self.file.report);
        let before = report.reached_count();
        for (kind, thing) in reached {
            let things = report.reached.entry(*kind).or_default();
            if things.len() < MOST_REACHED && !things.contains(thing) {
                things.insert(thing.clone());
            }
        }
        let count = report.reached_count();
        report
            .growth
            .extend((count > before).then_some(ReachedSoFar { at, count }));
        self.is_saved = false;
    }

    pub(crate) fn note_no_failure(&mut self, trial: &JudgedTrial) {
        let report = &mut self.file.report;
        if let Some(why) = trial.outcome.unclear.clone() {
            report.unclear_count += 1;
            report.unclear.push(UnclearSeed {
                seed: trial.seed,
                why,
            });
            report.unclear.truncate(MOST_LISTED);
        }
        self.note_tried(&trial.into());
    }

    /// Counts a failure that the bundled scenario `name` describes, and keeps the first one's evidence.
    pub(crate) fn note_known(
        &mut self,
        trial: &JudgedTrial,
        name: &str,
        what: &str,
    ) -> Result<(), HuntError> {
        let known = &mut self.file.report.known;
        if let Some(same) = known.iter_mut().find(|it| it.name == name) {
            same.count += 1;
            list_seeds(&mut same.seeds, [trial.seed]);
        } else {
            let evidence = format!("known-{name}");
            (trial.evidence.iter()).try_for_each(|it| it.move_to(&self.folder.join(&evidence)))?;
            known.push(KnownFinding {
                name: name.to_owned(),
                what: what.to_owned(),
                count: 1,
                seeds: vec![trial.seed],
                evidence,
            });
        }
        self.note_tried(&trial.into());
        Ok(())
    }

    /// Adds the trial to the finding that it repeats. Returns false if there is none.
    pub(crate) fn note_repeat(&mut self, trial: &JudgedTrial, signature: &str) -> bool {
        let (mut findings, fired) = (self.file.report.findings.iter_mut(), trial.fired.kinds());
        let Some(finding) =
            findings.find(|it| it.signature == signature && it.needs.is_subset(&fired))
        else {
            return false;
        };
        finding.count += 1;
        list_seeds(&mut finding.seeds, [trial.seed]);
        self.note_tried(&trial.into());
        true
    }

    pub(crate) fn note_finding(&mut self, finding: HuntFinding, trial: &TrialSummary) {
        self.note_tried(trial);
        self.file.report.findings.push(finding);
    }

    pub(crate) fn save(&mut self) -> Result<(), HuntError> {
        if !self.is_saved {
            self.seconds();
            replace_json(&self.folder, FILE, &self.file)?;
            self.is_saved = true;
        }
        Ok(())
    }

    /// Saves the state for the last time, and writes the page.
    pub(crate) fn finish(&mut self, out_of_time: bool) -> Result<(), HuntError> {
        (self.file.report.out_of_time, self.is_saved) = (out_of_time, false);
        self.save()?;
        let (path, page) = (
            self.folder.join(PAGE),
            rockfall_report::hunt_page(self.report()),
        );
        Ok(rockfall_report::write_page(&path, &page)
            .map_err(|error| cannot_write(&path, &error))?)
    }
}

/// What the report counts of every trial.
pub(crate) struct TrialSummary {
    seed: u64,
    /// The kind of each fault, and whether it fired.
    faults: Vec<(String, bool)>,
    reached: Reached,
}

impl From<&JudgedTrial> for TrialSummary {
    fn from(trial: &JudgedTrial) -> Self {
        let has_fired = |name| trial.fired.faults.iter().any(|it| it.name == name);
        let faults = trial.plan.schedule.faults.iter();
        Self {
            seed: trial.seed,
            faults: faults
                .map(|it| (it.action.kind(), has_fired(&*it.name)))
                .collect(),
            reached: trial.outcome.reached.clone(),
        }
    }
}

impl StateFile {
    fn new(hunt: &Hunt, scenario: &Scenario) -> Self {
        let mut digest = DefaultHasher::new();
        scenario.as_run.hash(&mut digest);
        let (mut kernel, mut modules) = (None, None);
        if let Place::Guests(guests) = hunt.place {
            (guests.cpus, guests.memory_mib, &guests.append).hash(&mut digest);
            // A hunt that names no detector has the same digest in every release.
            (guests.detectors.iter().map(|it| it.name())).for_each(|it| it.hash(&mut digest));
            if let Ok(booted) = &guests.kernel {
                let build = booted.build();
                kernel = Some(format!("{} {}", build.release, build.version));
                modules = booted.modules_checksum();
            }
        }
        Self {
            report: HuntReport {
                version: VERSION,
                rockfall: env!("CARGO_PKG_VERSION").into(),
                scenario: scenario.name.clone(),
                on: hunt.place.to_string(),
                kernel,
                shard: hunt.shard.to_string(),
                ..HuntReport::default()
            },
            resume: ResumePoint {
                digest: format!("{:016x}", digest.finish()),
                modules,
                ..ResumePoint::default()
            },
        }
    }

    /// Returns `earlier` if it is the same hunt, or `self` if it tried no seed. Else what differs.
    fn resume_from(self, mut earlier: Self) -> Result<Self, &'static str> {
        earlier.resume.modules = earlier.resume.modules.or(self.resume.modules);
        let (new, old) = (&self.report, &earlier.report);
        let differences = [
            (new.rockfall != old.rockfall, "version of rockfall"),
            (new.on != old.on, "place"),
            (new.kernel != old.kernel, "kernel"),
            (
                self.resume.modules != earlier.resume.modules,
                "build of the modules",
            ),
            (new.shard != old.shard, "shard"),
            (
                self.resume.digest != earlier.resume.digest,
                "scenario, or other settings",
            ),
        ];
        match differences.iter().find(|(differs, _)| *differs) {
            _ if old.tried == 0 => Ok(self),
            Some((_, what)) => Err(what),
            None => Ok(earlier),
        }
    }
}
