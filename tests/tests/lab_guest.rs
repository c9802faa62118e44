//! What a guest is, on each kernel.

use rockfall_tests::guest::{self, KERNELS, Link};

#[test]
fn each_kernel_boots_with_rxe() {
    for kernel in KERNELS {
        let folder = tempfile::tempdir().unwrap();
        let options = guest::options(kernel, Link::Relayed(folder.path().join("link")));
        let guest = guest::boot(&options);
        assert!(guest.sh("ibv_devinfo").contains("PORT_ACTIVE"));
        guest.assert_no_findings();
    }
}
