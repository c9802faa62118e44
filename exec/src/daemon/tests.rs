//! How the daemon reads a client's hello, and when it refuses one.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use rockfall_fault::Rule;
use rockfall_host::{CarrierSpec, LinkSpec};
use serde_json::json;

use super::*;
use crate::server::send_descriptor;

const RULES: [&str; 3] = [
    "drop rc chance=2% name=lossy",
    "rnr rc.send timer=600ms",
    "fail verb.reg-mr errno=ENOMEM skip=2 count=1",
];

fn rules() -> Vec<Rule> {
    RULES.map(|line| line.parse().unwrap()).into()
}

fn not_utf8() -> OsString {
    OsString::from_vec(b"/tmp/\xff".into())
}

fn hello(version: &str) -> Hello {
    let request = JobRequest {
        sharing: Sharing::ByAddress,
        device: DeviceSpec {
            link: Some(LinkSpec::Qemu(not_utf8().into())),
            carrier: CarrierSpec::Qmp(not_utf8().into()),
            ..DeviceSpec::default()
        },
        node: None,
        rules: rules(),
        seed: u64::MAX,
        cm_timeout: None,
        capture: None,
        control_socket: Some(not_utf8()),
    };
    Hello {
        version: version.into(),
        request,
        enclosing_job: None,
    }
}

fn receive(message: &impl serde::Serialize) -> Result<JobRequest, HostError> {
    let (client, daemon) = UnixStream::pair().unwrap();
    send_descriptor(&client, None).unwrap();
    messages::send(&client, message);
    NewJob::receive(&daemon).map(|job| job.hello.request)
}

#[test]
fn a_request_arrives_unchanged_even_with_paths_that_are_not_utf8() {
    let (sent, received) = (hello(VERSION).request, receive(&hello(VERSION)).unwrap());
    assert_eq!((received.rules, received.seed), (sent.rules, sent.seed));
    assert_eq!(received.device.link, sent.device.link);
    assert_eq!(received.device.carrier, sent.device.carrier);
    assert_eq!(received.control_socket, sent.control_socket);
}

#[test]
fn a_client_of_another_build_is_told_the_daemons_version() {
    let other_layout = json!({ "version": VERSION, "arguments": [] });
    for refused in [receive(&hello("0.0.0")), receive(&other_layout)] {
        let reason = refused.err().unwrap().to_string();
        assert!(reason.contains(VERSION) && reason.contains("--private"));
    }
}
