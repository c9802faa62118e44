//! Adds jobs to an adapter, and removes them.

use rockfall_host::NodeEngine;
use std::sync::Arc;
use std::time::SystemTime;

use rockfall_clock::Instant;
use rockfall_fault::{FaultError, Owner, Rule, RuleName, RuleScope, Side};
use rockfall_host::HostError;
use rockfall_host::control::RuleReport;

use super::Adapter;
use crate::call::Core;
use crate::claims::{JobClaims, PacketClaim};
use crate::folder::JobFolder;
use crate::job::{AdmittedJob, JobOptions, JobOutcome, JobState, timing_for};
use crate::nic::JobNic;

impl Adapter {
    /// Makes a job's folder, and puts its rules in force. An error undoes both.
    pub fn admit(
        &mut self,
        now: Instant,
        mut options: JobOptions,
    ) -> Result<AdmittedJob, HostError> {
        let is_outer =
            |(_, it): &(_, &JobState)| Some(it.folder.path()) == options.within.as_deref();
        let outer = self.core.jobs.0.iter().find(is_outer);
        let node = options.node.or(outer.and_then(|(_, it)| it.node));
        let nics = self.nics_of(node, outer.map(|(&owner, _)| owner))?;
        let inherited = outer.map(|(_, outer)| outer.timing);
        let outer = outer.map_or_else(Vec::new, |(&owner, it)| [&[owner][..], &it.outer].concat());
        self.jobs_admitted += 1;
        let owner = Owner(self.jobs_admitted);
        let (folder, socket) = JobFolder::create(&nics)?;
        let listener = (self.core.server.listen(owner, socket))
            .map_err(|cause| HostError::cannot("wait for programs", cause))?;
        let needs_claims =
            options.is_shared && (options.capture.is_some() || !options.rules.is_empty());
        let claims = needs_claims.then(|| Arc::new(JobClaims::new(self.core.topology.viewpoint())));
        let scope = claims.clone().map(|viewpoint| RuleScope {
            owner,
            viewpoint,
            seed: options.seed,
        });
        let rules = self.add_rules(now, options.rules, scope).map_err(|error| {
            self.core.server.stop_listening(listener);
            HostError::Refused(error.to_string())
        })?;
        if let Some(capture) = &mut options.capture {
            capture.set_epoch(SystemTime::now() - now.since_start());
        }
        let admitted = AdmittedJob {
            owner,
            folder: folder.path().to_owned(),
            addresses: nics.iter().map(|nic| nic.port.main_address()).collect(),
        };
        let ids = Vec::from_iter(nics.iter().map(|nic| nic.id_in(owner)));
        self.core.topology.has_nodes |= nics[0].is_of_node;
        let job = JobState {
            outer,
            node,
            rules,
            capture: options.capture,
            claims,
            timing: options
                .cm_timeout
                .map(timing_for)
                .or(inherited)
                .unwrap_or_default(),
            folder,
            listener,
            nics,
            has_ended: false,
            stale_uses: Arc::default(),
            event_failure: None,
            written_counters: None,
        };
        self.core.jobs.0.insert(owner, job);
        self.core.jobs.claim(owner, PacketClaim::Job(owner));
        self.update_nics();
        ids.into_iter().for_each(|id| self.write_port_state(id));
        Ok(admitted)
    }

    /// The NICs of a new job. There is at least one.
    fn nics_of(&self, node: Option<Side>, within: Option<Owner>) -> Result<Vec<JobNic>, HostError> {
        let (side, plain) = (node.unwrap_or_default(), &self.core.plain_port);
        let ports = self.core.node.faults().ports().iter();
        let ports = Vec::from_iter(ports.filter(|port| port.side() == side));
        let number = side.index() + 1;
        if ports.is_empty() {
            Err(HostError::Refused(format!(
                "there is no node {number}: a device on a link is one host; leave out --node, or --link"
            )))
        } else if self.has_crashed(side, within) {
            Err(HostError::Refused(format!(
                "node {number} has crashed; wait for the end of the rule's `for`, or use `rockfall ctl clear`"
            )))
        } else if ports.len() == 1 && side == Side::A && (node.is_none() || plain.has_peers()) {
            let guid = self.core.node.device().mac().into();
            Ok(vec![JobNic::plain(plain.clone(), guid)])
        } else {
            Ok(ports.into_iter().map(JobNic::of_node).collect())
        }
    }

    /// Ends a job's rules and capture. Those of its programs that still run can still use the
    /// device.
    pub fn end_job(&mut self, now: Instant, owner: Owner) -> JobOutcome {
        let Some(job) = self.core.jobs.0.get_mut(&owner) else {
            return JobOutcome::default();
        };
        (job.has_ended, job.claims) = (true, None);
        let mut outcome = JobOutcome {
            capture: job.capture.take(),
            stale_uses: job.stale_uses.lock().clone(),
            event_failure: job.event_failure.take(),
            ..JobOutcome::default()
        };
        let faults = self.core.node.faults_mut();
        for name in std::mem::take(&mut job.rules) {
            // `ctl` may have removed it.
            let report = RuleReport::named(faults, &name).ok();
            let has_fired = match &report {
                Some(report) => report.hits > 0,
                None => faults.never_fired().all(|unfired| *unfired != *name),
            };
            (outcome.never_fired).extend((!has_fired).then(|| name.to_string()));
            outcome.rules.extend(report);
            let _ = faults.remove(now, &name);
        }
        self.remove_finished_jobs();
        outcome
    }

    /// Forgets every job at once, and removes their folders.
    pub fn remove_all_jobs(&mut self) {
        for job in std::mem::take(&mut self.core.jobs.0).into_values() {
            self.core.server.stop_listening(job.listener);
        }
    }

    /// How many jobs have not ended, or still have a program with a connection or a file open.
    pub fn jobs(&self) -> usize {
        self.core.jobs.0.len()
    }

    pub(super) fn remove_finished_jobs(&mut self) {
        let Core { jobs, server, .. } = &mut self.core;
        let has_gone = |(&owner, it): (&Owner, &JobState)| {
            (it.has_ended && !server.is_held_by(owner)).then_some((owner, it.listener))
        };
        for (owner, listener) in Vec::from_iter(jobs.0.iter().filter_map(has_gone)) {
            server.stop_listening(listener);
            jobs.unclaim(owner, PacketClaim::Job(owner));
            jobs.0.remove(&owner);
        }
    }

    /// Adds the rules, and returns their names. If one is refused, removes those already added.
    fn add_rules(
        &mut self,
        now: Instant,
        rules: Vec<Rule>,
        scope: Option<RuleScope>,
    ) -> Result<Vec<RuleName>, FaultError> {
        let faults = self.node_mut().faults_mut();
        let mut names: Vec<RuleName> = Vec::new();
        for rule in rules {
            let added = match scope.clone() {
                Some(scope) => faults.add_within(now, rule, scope),
                None => faults.add(now, rule),
            };
            match added {
                Ok(name) => names.push(name),
                Err(error) => {
                    names.iter().try_for_each(|name| faults.remove(now, name))?;
                    return Err(error);
                }
            }
        }
        Ok(names)
    }
}
