//! The public library, in the simulator.

mod connections;
mod headers;
mod verbs;

use std::time::Duration;

use rockfall::{
    Access, CompletionQueue, ConnectOptions, Connection, Device, Listener, MemoryRegion, Options,
    QpType, QueuePair, Simulator,
};

const TIMEOUT: Duration = Duration::from_secs(600);
const PORT: u16 = 7471;

/// A device with one CQ, one QP and 8 KiB of memory. `new` sets each byte to `fill`.
struct LibraryEnd {
    device: Device,
    cq: CompletionQueue,
    qp: QueuePair,
    memory: MemoryRegion,
}

impl LibraryEnd {
    fn new(sim: &Simulator, options: &Options, kind: QpType, fill: u8) -> Self {
        let device = sim.add_device(options).unwrap();
        let cq = device.create_cq(64).unwrap();
        let qp = device.create_qp(kind, &cq, 16).unwrap();
        let memory = device
            .register(vec![fill; 8192], Access::READ_WRITE)
            .unwrap();
        Self {
            device,
            cq,
            qp,
            memory,
        }
    }

    fn start_connect(&self, peer: &LibraryEnd, options: &ConnectOptions) -> Connection {
        self.qp
            .connect((peer.device.ip(), PORT).into(), options)
            .unwrap()
    }

    fn add_rule(&self, rule: &str) -> String {
        self.device.add_rule(rule.parse().unwrap()).unwrap()
    }
}

fn two_ends(kind: QpType) -> (Simulator, LibraryEnd, LibraryEnd) {
    let sim = Simulator::new();
    let a = LibraryEnd::new(&sim, &Options::new("192.0.2.1/24"), kind, b'a');
    let b = LibraryEnd::new(&sim, &Options::new("192.0.2.2/24"), kind, b'b');
    (sim, a, b)
}

fn accept(listener: &Listener, qp: &QueuePair, options: &ConnectOptions) -> Connection {
    listener.wait(TIMEOUT).unwrap().accept(qp, options).unwrap()
}

fn connect(client: &LibraryEnd, server: &LibraryEnd, options: &ConnectOptions) -> [Connection; 2] {
    let listener = server.device.listen(PORT).unwrap();
    let active = client.start_connect(server, options);
    let passive = accept(&listener, &server.qp, options);
    let both = [active, passive];
    for connection in &both {
        connection.wait_established(TIMEOUT).unwrap();
    }
    both
}
