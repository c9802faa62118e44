//! `hunt.json`: what a hunt has tried and found, and so where it resumes.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::PathBuf;

use rockfall_format::Scenario;
use rockfall_scenario::runner::{Folder, Place, cannot_write, replace_json};
use serde::{Deserialize, Serialize};

use crate::{Hunt, HuntError, HuntFinding, HuntReport, Shard, UnclearSeed};

const FILE: &str = "hunt.json";
const VERSION: u32 = 1;
/// The most seeds that are listed for one finding, or as unclear. The others are only counted.
const MOST_LISTED: usize = 20;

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
        let mut state = Self {
            folder,
            shard: hunt.shard,
            file,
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

    pub(crate) fn note_tried(&mut self, seed: u64) {
        let StateFile { report, resume } = &mut self.file;
        report.tried += 1;
        resume.beyond.insert(self.shard.position(seed));
        while resume.beyond.remove(&resume.without_gap) {
            resume.without_gap += 1;
        }
        self.is_saved = false;
    }

    pub(crate) fn note_unclear(&mut self, seed: u64, why: String) {
        let report = &mut self.file.report;
        report.unclear_count += 1;
        if report.unclear.len() < MOST_LISTED {
            report.unclear.push(UnclearSeed { seed, why });
        }
        self.note_tried(seed);
    }

    /// Adds the seed to the finding with this signature. Returns false if there is none.
    pub(crate) fn note_repeat(&mut self, seed: u64, signature: &str) -> bool {
        let mut findings = self.file.report.findings.iter_mut();
        let Some(finding) = findings.find(|it| it.signature == signature) else {
            return false;
        };
        finding.count += 1;
        finding.seeds.push(seed);
        finding.seeds.sort_unstable();
        finding.seeds.truncate(MOST_LISTED);
        self.note_tried(seed);
        true
    }

    pub(crate) fn note_finding(&mut self, finding: HuntFinding) {
        self.note_tried(finding.seeds[0]);
        self.file.report.findings.push(finding);
    }

    pub(crate) fn save(&mut self) -> Result<(), HuntError> {
        if !self.is_saved {
            replace_json(&self.folder, FILE, &self.file)?;
            self.is_saved = true;
        }
        Ok(())
    }
}

impl StateFile {
    fn new(hunt: &Hunt, scenario: &Scenario) -> Self {
        let mut digest = DefaultHasher::new();
        scenario.as_run.hash(&mut digest);
        let (mut kernel, mut modules) = (None, None);
        if let Place::Guests(guests) = hunt.place {
            (guests.cpus, guests.memory_mib, &guests.append).hash(&mut digest);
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
