//! Connects to a real peer, such as `rping -s`, and keeps the RTU back until the peer repeats its REP.
//!
//! `cargo run --example late_rtu -- raw:eth1 192.0.2.1/24 192.0.2.2:7174`

use std::error::Error;
use std::time::{Duration, Instant};

use rockfall::{ConnectOptions, Device, Options, QpType};

const PATIENCE: Duration = Duration::from_secs(120);

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, link, ip, peer] => connect(link, ip, peer),
        _ => Err("usage: late_rtu LINK ADDR/LEN PEER:PORT".into()),
    }
}

fn connect(link: &str, ip: &str, peer: &str) -> Result<(), Box<dyn Error>> {
    let device = Device::open(link, &Options::new(ip))?;
    let rule = device.add_rule("hold cm.rtu".parse()?)?;
    let qp = device.create_qp(QpType::Rc, &device.create_cq(16)?, 16)?;
    let connection = qp.connect(peer.parse()?, &ConnectOptions::new())?;
    connection.wait_established(PATIENCE)?;

    // Each REP that comes again is answered with another RTU.
    let start = Instant::now();
    device.wait_for_hits(&rule, 2, PATIENCE)?;
    println!("the peer repeated its REP after {:.1?}", start.elapsed());

    device.remove_rule(&rule)?;
    connection.disconnect()?;
    connection.wait_closed(PATIENCE)?;
    Ok(device.close()?)
}
