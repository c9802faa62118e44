//! Loses every REP of a handshake in the simulator, and shows what the client is told, and when.
//!
//! `cargo run --example lost_reply`

use std::time::Duration;

use rockfall::{Action, ConnectOptions, ErrorKind, Match, Options, QpType, Rule, Simulator};

fn main() -> rockfall::Result<()> {
    let sim = Simulator::new();
    let client = sim.add_device(&Options::new("192.0.2.1/24"))?;
    let server = sim.add_device(&Options::new("192.0.2.2/24"))?;
    let (options, patience) = (ConnectOptions::new(), Duration::from_secs(600));
    let rule = server.add_rule(Rule::builder(Action::Drop).matching(Match::CmRep).build()?)?;

    let listener = server.listen(7471)?;
    let client_qp = client.create_qp(QpType::Rc, &client.create_cq(1)?, 1)?;
    let server_qp = server.create_qp(QpType::Rc, &server.create_cq(1)?, 1)?;
    let connection = client_qp.connect((server.ip(), 7471).into(), &options)?;
    let _accepted = listener.wait(patience)?.accept(&server_qp, &options)?;

    let outcome = connection
        .wait_established(patience)
        .map_err(|error| error.kind());
    let (time, lost) = (sim.elapsed(), server.hits(&rule)?);
    println!("after {time:.1?} of virtual time and {lost} lost REPs: {outcome:?}");
    // The server runs out of retries first, and its REJ for a timeout gets through.
    assert_eq!(outcome, Err(ErrorKind::Rejected(4)));
    Ok(())
}

#[test]
fn the_client_is_rejected() {
    main().unwrap();
}
