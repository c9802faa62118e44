//! Runs on a peer, and makes the verbs, rdma_cm and umad calls that a test asks for.

fn main() -> rockfall_workloads::rdma::Result<()> {
    rockfall_tests::verbs_peer::serve(std::env::args().nth(1).as_deref())
}
