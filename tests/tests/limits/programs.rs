//! A program under `exec` that asks for too much gets an errno, as it would from a kernel.

use rockfall_tests::netns::Namespace;

use crate::run_with_rlimits;

const PRELUDE: &str = "
import errno, os
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr

def most(make, tries):
    made = []
    try:
        for size in tries:
            made.append(make(size))
    except PyverbsRDMAError as error:
        print(len(made), errno.errorcode[abs(error.error_code)], flush=True)
    kept.append(made)

kept, context = [], Context(name='rxe0')
";

fn python_output(script: &str) -> String {
    let net = Namespace::create();
    net.write("ask.py", format!("{PRELUDE}{script}os._exit(0)"));
    let finished = run_with_rlimits(&net, "exec --private -- /usr/bin/python3 ask.py");
    finished.exited(0).stdout
}

#[test]
fn a_queue_may_be_as_large_as_its_limit_and_no_larger() {
    let script = "
pd, cq = PD(context), CQ(context, 1)
most(lambda size: CQ(context, size), [1048575, 1048576])
for key, limit in [('max_send_wr', 65535), ('max_recv_wr', 65535), ('max_send_sge', 32), ('max_inline_data', 512)]:
    make = lambda size: QP(pd, QPInitAttr(qp_type=2, scq=cq, rcq=cq, cap=QPCap(**{key: size})))
    most(make, [limit, limit + 1])
";
    assert_eq!(python_output(script), "1 EINVAL\n".repeat(5));
}

#[test]
#[ignore = "slow"]
fn a_program_gets_enomem_when_pds_or_cm_ids_run_out() {
    let script = "
import ctypes
verbs, cm = [ctypes.CDLL(name, use_errno=True) for name in ['libibverbs.so.1', 'librdmacm.so.1']]
for function in [verbs.ibv_alloc_pd, cm.rdma_create_event_channel]:
    function.restype = ctypes.c_void_p
cm.rdma_get_devices.restype = ctypes.POINTER(ctypes.c_void_p)
device, channel = ctypes.c_void_p(cm.rdma_get_devices(None)[0]), ctypes.c_void_p(cm.rdma_create_event_channel())
new_pd = lambda: verbs.ibv_alloc_pd(device)
new_id = lambda: cm.rdma_create_id(channel, ctypes.byref(ctypes.c_void_p()), None, 0x106) == 0
for make in [new_pd, new_id]:
    made = next(count for count in range(70000) if not make())
    print(made, errno.errorcode[ctypes.get_errno()], flush=True)
";
    assert_eq!(python_output(script), "65536 ENOMEM\n32768 ENOMEM\n");
}
