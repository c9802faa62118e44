//! `serve` and `connect`: a device on a link, which talks to a real peer.

use std::net::{IpAddr, SocketAddr};

use clap::Args;
use rockfall_apps as apps;
use rockfall_device::{App, Node};
use rockfall_fault::Role;
use rockfall_host::control::Instance;
use rockfall_host::{DriverEvent, LinkChange, Standby};

use super::options::FaultOptions;
use super::port::PortOptions;
use super::session::{LiveSession, Preparation};
use super::{Failure, Status};
use crate::cli::text::note;

#[derive(Args)]
pub(in crate::cli) struct Serve {
    /// rping, to answer `rping -c`; or accept, to take any connection; repeat it for more
    #[arg(long = "service", value_name = "NAME[:PORT]", required = true)]
    services: Vec<String>,
    #[command(flatten)]
    port: PortOptions,
    #[command(flatten)]
    faults: FaultOptions,
}

impl Serve {
    pub(in crate::cli) fn run(self) -> Result<Status, Failure> {
        let services = self.services.iter().map(|name| parse_service(name));
        let services = services.collect::<Result<Vec<_>, _>>()?;
        let (preparation, standby) = prepare(&self.port, &self.faults)?;
        let instance = Instance::new("serve", standby.handle());
        for (name, service) in self.services.iter().zip(services) {
            start_app(&instance, name, service)?;
        }
        let session = preparation.launch(standby, instance)?;
        session.announce(format_args!(
            "serving {} at {}",
            self.services.join(", "),
            self.port.location()
        ));
        session.log_events_until(|event| *event == DriverEvent::AppEnded);
        session.finish()
    }
}

fn parse_service(text: &str) -> Result<Box<dyn App>, Failure> {
    let (name, port) = text
        .split_once(':')
        .map_or((text, None), |(name, port)| (name, Some(port)));
    let bad_port = |_| {
        Failure::bad_input(format!(
            "{text:?} has no port after its colon; give one from 0 to 65535"
        ))
    };
    let port = port.map(str::parse).transpose().map_err(bad_port)?;
    apps::service(name, port, &[]).map_err(Failure::bad_input)
}

#[derive(Args)]
pub(in crate::cli) struct Connect {
    /// The client: rping, for a peer that runs `rping -s`; traffic; or rmpp-flood
    name: String,
    /// The peer's address; with a port, put an IPv6 address in brackets
    #[arg(value_name = "PEER[:PORT]", value_parser = parse_peer)]
    peer: (IpAddr, Option<u16>),
    /// How many pings or messages to send [default for rping: 10]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// The size of each
    #[arg(long, value_name = "BYTES")]
    size: Option<u32>,
    #[command(flatten)]
    port: PortOptions,
    #[command(flatten)]
    faults: FaultOptions,
}

fn parse_peer(text: &str) -> Result<(IpAddr, Option<u16>), &'static str> {
    let with_port = text
        .parse()
        .map(|peer: SocketAddr| (peer.ip(), Some(peer.port())));
    let peer = with_port.or_else(|_| text.parse().map(|address| (address, None)));
    peer.map_err(|_| "expected an address, such as 192.0.2.2, 192.0.2.2:7174 or [2001:db8::2]:7174")
}

impl Connect {
    pub(in crate::cli) fn run(self) -> Result<Status, Failure> {
        let mut client = Some(self.client()?);
        let (preparation, standby) = prepare(&self.port, &self.faults)?;
        let instance = Instance::new("connect", standby.handle());
        // A client would spend its retries on a `qemu:` link that has no guest yet.
        if let Some(client) = client.take_if(|_| standby.handle().traffic()[0].connected) {
            start_app(&instance, &self.name, client)?;
        }
        let session = preparation.launch(standby, instance)?;
        let (name, peer, location) = (&self.name, self.peer.0, self.port.location());
        session.announce(format_args!("{name} to {peer} from {location}"));
        if let Some(client) = client.filter(|_| wait_for_guest(&session)) {
            start_app(&session.instance, name, client)?;
        }
        let has_ended = session.log_events_until(|event| *event == DriverEvent::AppEnded);
        match session.finish()? {
            Status::AsExpected if !has_ended => Err(Failure::cannot_run(
                "interrupted before --count was reached",
            )),
            status => Ok(status),
        }
    }

    fn client(&self) -> Result<Box<dyn App>, Failure> {
        let flags = [("count", self.count), ("size", self.size.map(u64::from))];
        let option = |(key, value): (&str, Option<u64>)| Some((key.to_owned(), value?.to_string()));
        let options: Vec<_> = flags.into_iter().filter_map(option).collect();
        let (address, port) = self.peer;
        apps::client(&self.name, port, &options, address).map_err(Failure::bad_input)
    }
}

fn wait_for_guest(session: &LiveSession<Node>) -> bool {
    note("waiting for QEMU to connect");
    session.log_events_until(|event| {
        matches!(
            event,
            DriverEvent::Link {
                change: LinkChange::Connected,
                ..
            }
        )
    })
}

fn prepare<'a>(
    port: &PortOptions,
    options: &'a FaultOptions,
) -> Result<(Preparation<'a>, Standby<Node>), Failure> {
    let [carrier] = options.carriers()?;
    let preparation = Preparation::new(options)?;
    let (config, cable) = port.open(carrier, preparation.seed)?;
    let faults = preparation.faults(Role::Device, cable.abilities())?;
    let node = Node::builder(config).faults(faults).build();
    let node = node.map_err(Failure::cannot_run)?;
    Ok((preparation, Standby::engine(node, [cable])?))
}

fn start_app(instance: &Instance<Node>, name: &str, app: Box<dyn App>) -> Result<(), Failure> {
    let refused = |cause| Failure::bad_input(format!("cannot start {name}: {cause}"));
    instance.start(name, app).map_err(refused)
}
