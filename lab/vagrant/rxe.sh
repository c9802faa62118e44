#!/bin/sh
# Makes rxe0 with the given address, behind the given interface, on Debian or Ubuntu. Run it as root,
# after each boot.
#
# rxe0 is on a bridge whose only port is that interface. So setting the interface down only takes
# rxe0's carrier away. If rxe0's own interface is set down, some kernels leave QP 1 in error for good.
set -eu

fail() {
    echo "error: $1" >&2
    exit 1
}

[ $# = 2 ] || fail "usage: $0 INTERFACE ADDRESS/LENGTH"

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

modprobe -a bridge rdma_rxe rdma_ucm ib_umad ||
    fail "Linux $(uname -r) lacks rxe; install linux-image-amd64, remove any cloud kernel, and reboot"

[ -e /sys/class/net/roce0 ] || ip link add roce0 type bridge
ip address flush dev "$1"
ip link set "$1" master roce0 up
ip address replace "$2" dev roce0
ip link set roce0 up
[ -e /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev roce0

# Verbs programs pin their buffers.
mkdir -p /etc/security/limits.d
echo '* - memlock unlimited' >/etc/security/limits.d/rdma.conf

rdma link show rxe0/1
