//! The report's size and rockfall's memory stay small, however long the capture or the run is.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::Duration;

use pcap_file::pcap::{PcapPacket, PcapWriter};
use rockfall_inspect::capture;
use rockfall_tests::command::rockfall;
use rockfall_wire::{Frame, Operation};

use crate::{Browser, WorkDir, frames_drawn};

/// Where the PSN is, after the Ethernet, IPv4 and UDP headers and nine bytes of the BTH.
const PSN_OFFSET: usize = 14 + 20 + 8 + 9;
const ICRC_LEN: usize = 4;

/// The first SEND of a simulated run and its ACK, as a short snap length leaves them: with no ICRC.
fn send_and_ack(work_dir: &WorkDir) -> [Vec<u8>; 2] {
    work_dir.ok("run lost-reply --out run");
    let mut frames = Vec::new();
    let file = File::open(work_dir.path("run/capture.pcapng")).unwrap();
    capture::read_frames(file, |record| frames.push(record.frame.to_vec())).unwrap();
    [Operation::Send, Operation::Acknowledge].map(|wanted| {
        let is_wanted = |frame: &&Vec<u8>| {
            matches!(Frame::parse(frame), Ok(Frame::Roce(packet))
                if !packet.is_mad() && packet.headers.bth.opcode.operation() == wanted)
        };
        let frame = frames.iter().find(is_wanted).unwrap();
        frame[..frame.len() - ICRC_LEN].to_vec()
    })
}

fn peak_memory_kib(process: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmHWM:");
    words.nth(1).unwrap().parse().unwrap()
}

/// Every hundredth SEND is resent after a pause, so that no one pattern describes the traffic.
#[test]
fn a_million_packets_need_little_memory_and_give_a_small_page() {
    let (work_dir, frames) = (WorkDir::new(), 1_000_000u64);
    let mut pair = send_and_ack(&work_dir);
    let mut command = rockfall(["inspect", "/dev/stdin", "--html"]);
    command.arg(work_dir.path("big.html")).stdin(Stdio::piped());
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = quiet.spawn().unwrap();
    let mut pcap = PcapWriter::new(BufWriter::new(child.stdin.take().unwrap())).unwrap();
    let (mut time, mut early_kib) = (Duration::ZERO, 0);
    for index in 0..frames {
        let (round, in_round) = (index / 201, index % 201);
        let psn = round * 100 + in_round.saturating_sub(1) / 2;
        let frame = &mut pair[usize::from(in_round > 0 && in_round % 2 == 0)];
        frame[PSN_OFFSET..][..3].copy_from_slice(&psn.to_be_bytes()[5..]);
        time += Duration::from_micros(if in_round == 1 { 200_000 } else { 5 });
        let packet = PcapPacket::new(time, (frame.len() + ICRC_LEN) as u32, &frame[..]);
        pcap.write_packet(&packet.unwrap()).unwrap();
        if index == frames / 4 {
            early_kib = peak_memory_kib(child.id());
        }
    }
    let growth_kib = peak_memory_kib(child.id()).saturating_sub(early_kib);
    pcap.into_inner().flush().unwrap();
    assert!(child.wait().unwrap().success());
    assert!(growth_kib < 2048, "it grew by {growth_kib} KiB");
    assert!(work_dir.read("big.html").len() < 64 << 10);
    let mut browser = Browser::start();
    browser.open(&work_dir.path("big.html"));
    assert_eq!(frames_drawn(&mut browser), frames);
    browser.assert_shows(".arrow b", &["SEND ×", "SEND again ×", "ACK ×"]);
}

#[test]
fn the_middle_of_a_very_long_run_is_left_out() {
    let work_dir = WorkDir::with_scenario(&"[[step]]\nsleep = '1s'\n".repeat(2000));
    work_dir.ok("run scenario.toml --out run");
    let page = work_dir.text("run/report.html");
    assert!(page.contains("1,701 events") && page.contains("Step 2000"));
    assert!(page.len() < 200 << 10, "{} bytes", page.len());
    let output = work_dir.run("inspect run").said("lines left out");
    assert!(output.stdout.lines().count() < 70);
}
