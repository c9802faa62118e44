//! The command lines of perftest's programs, and the figures in their reports.

use crate::Result;

/// How `/proc/net/tcp` shows a server that waits for its client: port 0x4853, in the state LISTEN.
pub(crate) const LISTENING: &str = ":4853 00000000:0000 0A";

/// WRITEs of 64 KiB. All else is perftest's default.
pub(crate) fn write_bw(messages: u32) -> String {
    format!("ib_write_bw -F -x 1 -n {messages} --noPeak --report_gbits")
}

/// SENDs of 64 bytes, for which both ends wait on a completion channel.
pub(crate) fn send_lat(messages: u32) -> String {
    format!("ib_send_lat -F -x 1 -n {messages} -s 64 -e")
}

/// The Gb/s in a report of [`write_bw`], computed from the message rate, which has more digits.
pub(crate) fn parse_gbps(report: &str, messages: u32) -> Result<f64> {
    Ok(figure(report, ["65536", &messages.to_string()], 4)? * 65536.0 * 8.0 / 1000.0)
}

/// Half the mean round trip in a report of [`send_lat`], in us.
pub(crate) fn parse_micros(report: &str, messages: u32) -> Result<f64> {
    figure(report, ["64", &messages.to_string()], 5)
}

/// A column of the line that begins with the size and the count. The path MTU must be 4096.
fn figure(report: &str, size_and_count: [&str; 2], column: usize) -> Result<f64> {
    let mut lines = (report.lines()).map(|line| Vec::from_iter(line.split_whitespace()));
    let words = lines.find(|words| words.starts_with(&size_and_count));
    let figure = words.and_then(|words| words.get(column)?.parse().ok());
    let bad_report = || format!("perftest did not do what it was asked: {report}").into();
    (figure.filter(|_| report.contains("4096[B]"))).ok_or_else(bad_report)
}
