//! Handles a shim's request: applies the rules at the verbs, runs the command and makes the reply.

use std::ops::Range;

use nix::errno::Errno;
use rockfall_fault::{Nic, Verb, VerbCall, VerbFault};

use super::Adapter;
use crate::call::{ReplyData, Result, Unfinished, VerbsCall, read};
use crate::job::Health;
use crate::nic::JobNicId;
use crate::pipe::Inode;
use crate::process::{MoveOutcome, Unmapping, VerbsProcess};
use crate::protocol::{self, *};
use crate::server::{ShimReply, ShimRequest};
use crate::uverbs::EventTarget;
use crate::{ring, ucma, uverbs};

/// The most commands that `delay` rules hold at once. Further ones are not delayed.
const MOST_DELAYED: usize = 4096;

/// Rules at the verbs are applied to a new command, and not again after its delay.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    New,
    AfterDelay,
}

impl Adapter {
    /// Serves the requests whose delay is over, and then the new ones.
    pub(super) fn serve_all(&mut self, new: Vec<ShimRequest>) -> Vec<ShimReply> {
        let (now, faults, server) = (self.core.now, self.core.node.faults(), &self.core.server);
        (self.delayed).retain(|(_, request)| server.is_connected(request.token));
        let due = (self.delayed).extract_if(.., |(call, _)| !faults.is_delayed(now, *call));
        let due = Vec::from_iter(due.map(|(_, request)| (request, Arrival::AfterDelay)));
        let new = new.into_iter().map(|request| (request, Arrival::New));
        let all = due.into_iter().chain(new);
        all.filter_map(|(request, arrival)| self.serve(request, arrival))
            .collect()
    }

    fn serve(&mut self, mut request: ShimRequest, arrival: Arrival) -> Option<ShimReply> {
        let with_range =
            |outcome, range: Range<u64>| (outcome, range.start, range.end - range.start, None);
        let (outcome, value, length, fd) = match self.perform(&mut request, arrival) {
            Err(Unfinished::Delayed(call)) => {
                self.delayed.push((call, request));
                return None;
            }
            Ok(ReplyData::Nothing) => (DONE, 0, 0, None),
            Ok(ReplyData::Descriptor(fd, address)) => (DONE, address, 0, Some(fd)),
            Ok(ReplyData::Pinned(range)) => with_range(DONE, range),
            Ok(ReplyData::Released(range)) => with_range(RELEASE, range),
            Err(Unfinished::Failed(errno)) => (FAILED, errno as u64, 0, None),
            Err(Unfinished::Wait) => (WAIT, 0, 0, None),
            Err(Unfinished::NeedsFd(fd)) => (NEED_FD, fd as u64, 0, None),
            Err(Unfinished::ProbeReading(pages)) => with_range(PROBE_READING, pages),
            Err(Unfinished::ProbeWriting(pages)) => with_range(PROBE_WRITING, pages),
        };
        Some(ShimReply {
            token: request.token,
            header: protocol::ReplyHeader {
                outcome,
                value,
                length,
            },
            fd,
        })
    }

    fn perform(&mut self, request: &mut ShimRequest, arrival: Arrival) -> Result<ReplyData> {
        let (owner, fd) = (request.owner, request.header.fd);
        let opened = |fd| Ok(ReplyData::Descriptor(fd, 0));
        match request.header.operation {
            OPEN_UVERBS => {
                let nic = Nic::all()
                    .nth(request.header.inode as usize)
                    .ok_or(Errno::ENOENT)?;
                match self.core.jobs.nic(JobNicId { owner, nic }) {
                    Ok(it) if it.is_present() => opened(ring::create_file(nic)?),
                    Ok(_) => Err(Errno::ENODEV.into()),
                    Err(_) => Err(Errno::ENOENT.into()),
                }
            }
            OPEN_UCMA => opened(self.ucma.open_channel(&mut self.core, owner)?),
            OPEN_NETLINK => opened(self.core.server.netlink(owner)?),
            operation @ (WRITE_UVERBS | WRITE_OR_PROBE | WRITE_PROBED) => {
                let (command, verb, room) = uverbs::UverbsCommand::decode(&request.command)?;
                if let (WRITE_OR_PROBE, uverbs::UverbsCommand::RegMr(region)) =
                    (operation, &command)
                {
                    uverbs::ask_for_probe(&request.process, region)?;
                }
                let mut call = call_of(request, room);
                let result = self.call_uverbs(&mut call, command, verb, fd, arrival);
                // Keep the passed descriptor, in case the command is delayed and runs later.
                request.passed_fd = call.passed_fd;
                result?;
                Ok(match call.reply_data {
                    ReplyData::Nothing => next_release(&call.process),
                    reply_data => reply_data,
                })
            }
            WRITE_UCMA => {
                let (command, room) = ucma::UcmaCommand::decode(&request.command)?;
                self.call_ucma(&mut call_of(request, room), command, arrival)?;
                Ok(ReplyData::Nothing)
            }
            READ_COUNTERS => {
                let job = self.core.jobs.0.get_mut(&owner);
                job.ok_or(Errno::ENODEV)?
                    .written_counters
                    .get_or_insert_default();
                self.write_counters();
                Ok(ReplyData::Nothing)
            }
            operation => serve_pages(&request.process, operation, read(&request.command)?),
        }
    }

    fn call_uverbs(
        &mut self,
        call: &mut VerbsCall,
        command: uverbs::UverbsCommand,
        verb: Verb,
        fd: i32,
        arrival: Arrival,
    ) -> Result {
        require_fd(command.named_descriptor(fd), call)?;
        if self.must_apply_rules(arrival) && !self.uverbs.is_done_already(call, &command) {
            let target = self.uverbs.target_of(call, &command);
            let described = self.uverbs.describe(&self.core, call, &command, verb);
            let verdict = self.apply_rules(call, described, target);
            if let Err(Unfinished::Failed(_)) = verdict {
                self.uverbs.take_back_sends(call, &command);
            }
            verdict?;
        }
        let changes_qp = command.changes_qp();
        let result = match self.uverbs.health(&self.core, call) {
            Health::Removed => Err(Errno::EIO.into()),
            Health::Fatal if !uverbs::works_after_fatal_error(verb) => Err(Errno::EIO.into()),
            _ => self.uverbs.handle(&mut self.core, call, command),
        };
        if changes_qp && self.has_stale_qps {
            self.stop_packets();
        }
        result
    }

    fn call_ucma(
        &mut self,
        call: &mut VerbsCall,
        command: ucma::UcmaCommand,
        arrival: Arrival,
    ) -> Result {
        require_fd(command.named_descriptor(), call)?;
        if self.must_apply_rules(arrival)
            && let Some(described) = self.ucma.describe(&self.core, call, &command)
        {
            self.apply_rules(call, described, EventTarget::All)?;
        }
        self.ucma.check_channel(call)?;
        self.ucma.handle(&mut self.core, call, command)
    }

    fn must_apply_rules(&self, arrival: Arrival) -> bool {
        arrival == Arrival::New && self.core.node.faults().rules().next().is_some()
    }

    fn apply_rules(
        &mut self,
        call: &mut VerbsCall,
        described: VerbCall,
        target: EventTarget,
    ) -> Result {
        let faults = self.core.node.faults_mut();
        match faults.handle_call(self.core.now, call.owner, described) {
            Some(VerbFault::Fail(errno)) => return Err(Errno::from_raw(errno).into()),
            Some(VerbFault::Delay(delayed)) if self.delayed.len() < MOST_DELAYED => {
                return Err(Unfinished::Delayed(delayed));
            }
            Some(VerbFault::CmEvent(event, errno)) => call.imposed = Some((event, errno)),
            _ => _ = self.perform_host_events(target),
        }
        Ok(())
    }
}

fn call_of(request: &mut ShimRequest, room: usize) -> VerbsCall {
    VerbsCall {
        owner: request.owner,
        process: request.process.clone(),
        file: Inode(request.header.inode),
        room,
        passed_fd: request.passed_fd.take(),
        is_probed: request.header.operation == WRITE_PROBED,
        imposed: None,
        reply_data: ReplyData::Nothing,
    }
}

/// Asks the shim for the descriptor that a command refers to. The shim then repeats the command, so
/// this comes before the rules, which would count the command twice.
fn require_fd(named: Option<i32>, call: &VerbsCall) -> Result {
    match named {
        Some(fd) if call.passed_fd.is_none() => Err(Unfinished::NeedsFd(fd)),
        _ => Ok(()),
    }
}

fn next_release(process: &VerbsProcess) -> ReplyData {
    (process.pins.lock().release()).map_or(ReplyData::Nothing, ReplyData::Released)
}

/// Handles the requests with which a shim preserves registered pages.
fn serve_pages(
    process: &VerbsProcess,
    operation: u32,
    [start, length, to]: PageSpan,
) -> Result<ReplyData> {
    let end = start.checked_add(length).ok_or(Errno::EINVAL)?;
    let find = |end, how| {
        (process.first_pinned(start..end, how)).map_or(ReplyData::Nothing, ReplyData::Pinned)
    };
    match operation {
        FIND_UNMAPPED => return Ok(find(end, Unmapping::Unmap)),
        FIND_DISCARDED => return Ok(find(end, Unmapping::Discard)),
        FIND_DETACHED => {
            let end = process.end_of_mapping(start).ok_or(Errno::EINVAL)?;
            return Ok(find(end, Unmapping::Unmap));
        }
        COLLECT => return Ok(next_release(process)),
        MAPPED => {
            process.pins.lock().note_mapping(start..end);
            Ok(())
        }
        BEGIN_MOVE => process.pins.lock().begin_move(start..end, to),
        END_STALE_MOVE => process.pins.lock().end_move(to, MoveOutcome::Stale),
        END_MOVE => process.pins.lock().end_move(to, MoveOutcome::InUse),
        CANCEL_MOVE => process.pins.lock().end_move(to, MoveOutcome::Cancelled),
        _ => Err(Errno::EINVAL),
    }?;
    Ok(ReplyData::Nothing)
}
