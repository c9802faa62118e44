//! Queries to RDMA netlink, from a program that has objects to list.
//!
//! The first step chooses the program among the seeds of the `verbs` target. Each later step is a
//! datagram.

use std::sync::LazyLock;

use rockfall_abi::netlink::{attribute, client, command, flag, nlattr, nlmsghdr};
use zerocopy::{FromBytes, IntoBytes};

use super::program::Program;
use super::protocol::MAX_COMMAND;
use crate::{FuzzTarget, script};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "netlink",
    body,
    seeds,
    dictionary_files: &[],
};

/// The size of the buffer that netlink's clients receive into.
const PAGE_LEN: usize = 4096;

static PROGRAMS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(super::seeds::all);

fn body(input: &[u8]) {
    let mut steps = script::steps(input);
    let commands = &PROGRAMS[steps.next().unwrap().index(PROGRAMS.len())];
    let mut program = Program::start();
    let mut commands = script::steps(commands);
    // One command runs before each query, so the queries meet objects in every state.
    for mut step in steps {
        if let Some(mut command) = commands.next() {
            program.run(&mut command);
        }
        let datagram = step.rest();
        // An empty datagram reads as the end of the socket.
        if (1..=MAX_COMMAND).contains(&datagram.len()) {
            check_replies(datagram, &program.query(datagram));
        }
    }
    program.assert_nothing_outlives_it();
}

fn check_replies(datagram: &[u8], replies: &[Vec<u8>]) {
    let Ok((request, _)) = nlmsghdr::read_from_prefix(datagram) else {
        return assert!(replies.is_empty());
    };
    assert!(!replies.is_empty(), "the client would wait for ever");
    for reply in replies {
        let (header, _) = nlmsghdr::read_from_prefix(reply).unwrap();
        assert_eq!(header.nlmsg_len as usize, reply.len());
        assert_eq!(header.nlmsg_seq, request.nlmsg_seq);
        assert!(reply.len() <= PAGE_LEN);
    }
}

/// For each program, every command about the first device: alone, and as a dump.
fn seeds() -> Vec<Vec<u8>> {
    let number = |nla_type, value: u32| {
        let header = nlattr {
            nla_len: 8,
            nla_type,
        };
        [header.as_bytes(), value.as_bytes()].concat()
    };
    let body = [
        number(attribute::DEV_INDEX, 0),
        number(attribute::PORT_INDEX, 1),
    ]
    .concat();
    let query = |command: u16, nlmsg_flags| {
        let header = nlmsghdr {
            nlmsg_len: (size_of::<nlmsghdr>() + body.len()) as u32,
            nlmsg_type: client::NLDEV << 10 | command,
            nlmsg_flags,
            ..Default::default()
        };
        [header.as_bytes(), &body].concat()
    };
    let seed = |(program, flags)| {
        let queries = (0..=command::RES_SRQ_GET).map(|command| query(command, flags));
        script::join(&Vec::from_iter([vec![program]].into_iter().chain(queries)))
    };
    let programs = (0..PROGRAMS.len() as u8).flat_map(|it| [(it, flag::ACK), (it, flag::DUMP)]);
    programs.map(seed).collect()
}
