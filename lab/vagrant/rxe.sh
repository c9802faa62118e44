#!/bin/sh
# Makes rxe0 on the interface that has the given address, on Debian or Ubuntu. Run it as root,
# after each boot.
set -eu

fail() {
    echo "error: $1" >&2
    exit 1
}

[ $# = 1 ] || fail "usage: $0 ADDRESS"

missing=
for package in iproute2 kmod ibverbs-providers ibverbs-utils rdmacm-utils perftest; do
    dpkg-query -W -f '${db:Status-Status}\n' $package 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
if [ "$missing" ]; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi

interface=$(ip -o address show to "$1" | awk '{ print $2; exit }')
[ "$interface" ] || fail "no interface has the address $1"

modprobe -a rdma_rxe rdma_ucm ib_umad ||
    fail "Linux $(uname -r) lacks rxe; install linux-image-amd64, remove any cloud kernel, and reboot"
[ -e /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev "$interface"

# Verbs programs pin their buffers.
mkdir -p /etc/security/limits.d
echo '* - memlock unlimited' >/etc/security/limits.d/rdma.conf

rdma link show rxe0/1
