"""Mooncake's transfer engine on nodes 1 and 2 loses a NIC in the middle of a transfer.

usage: mooncake_failover.py SIDE. Every block is written, read back, and compared at both ends.
"""

import ctypes
import hashlib
import json
import os
import subprocess
import sys
import time

from mooncake.engine import TransferEngine

BLOCK = 1 << 20
HALF = BLOCK // 2
TIMEOUT = 120


def start() -> tuple[TransferEngine, ctypes.Array[ctypes.c_char]]:
    engine, memory = TransferEngine(), ctypes.create_string_buffer(2 * BLOCK)
    assert engine.initialize(os.environ["ROCKFALL_IP1"], "P2PHANDSHAKE", "rdma", "") == 0
    assert engine.register_memory(ctypes.addressof(memory), len(memory)) == 0
    return engine, memory


def run_target() -> None:
    engine, memory = start()
    print(f"{os.environ['ROCKFALL_IP1']}:{engine.get_rpc_port()}", ctypes.addressof(memory), flush=True)
    for _ in sys.stdin:
        print(hashlib.sha256(memory[:BLOCK]).hexdigest(), flush=True)


def ctl(*words: str) -> dict:
    return json.loads(subprocess.check_output(["rockfall", "ctl", "--json", *words]))


def counter(nic: str, name: str) -> int:
    with open(f"/sys/class/infiniband/{nic}/ports/1/hw_counters/{name}") as file:
        return int(file.read())


def is_down(side: str) -> bool:
    node = str(" ab".index(side))
    state = "/sys/class/infiniband/rxe1/ports/1/state"
    return b"DOWN" in subprocess.check_output(["rockfall", "exec", "--node", node, "cat", state])


def run_initiator(side: str) -> None:
    command = ["rockfall", "exec", "--node", "2", "--", sys.executable, __file__]
    target = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    name, address = target.stdout.readline().split()
    engine, memory = start()
    own, deadline = ctypes.addressof(memory), time.monotonic() + TIMEOUT

    def transfer(phase: str) -> None:
        assert time.monotonic() < deadline, f"still in phase {phase} after {TIMEOUT} s"
        data, began = os.urandom(BLOCK), time.monotonic()
        before = [counter(nic, "rcvd_pkts") for nic in ("rxe0", "rxe1")]
        ctypes.memmove(own, data, BLOCK)
        # The engine's requests take turns on its NICs. With one WRITE for each READ, every WRITE
        # would leave by the same NIC.
        writes = [engine.transfer_sync_write(name, own + at, int(address) + at, HALF) for at in (0, HALF)]
        read = engine.transfer_sync_read(name, own + BLOCK, int(address), BLOCK)
        print(file=target.stdin, flush=True)
        arrived = target.stdout.readline().strip() == hashlib.sha256(data).hexdigest()
        after = [counter(nic, "rcvd_pkts") for nic in ("rxe0", "rxe1")]
        result = {
            "phase": phase,
            "statuses": [*writes, read],
            "intact": arrived and memory[BLOCK:] == data,
            "seconds": round(time.monotonic() - began, 2),
            "packets": [new - old for new, old in zip(after, before)],
        }
        print(json.dumps(result), flush=True)

    for _ in range(4):
        transfer("before")
    on_lost_nic = {"a": "from=127.0.1.2", "b": "to=127.0.1.4"}[side]
    ctl("add", f"link-down rc.write {on_lost_nic} side={side} nic=2 skip=100 for=7s")
    while not ctl("list")["rules"][0]["hits"]:
        transfer("during")
    while is_down(side):
        transfer("during")
    for _ in range(4):
        transfer("after")
    target.stdin.close()
    sys.exit(target.wait())


run_initiator(sys.argv[1]) if sys.argv[1:] else run_target()
