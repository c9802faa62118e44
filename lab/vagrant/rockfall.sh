#!/bin/sh
# Installs rockfall from the given .deb, with the right to open a raw link on the given interface.
# Run it as root, after each boot.
set -eu

[ $# = 2 ] || { echo "usage: $0 DEB INTERFACE" >&2 && exit 2; }

dpkg --install "$1"
if ! command -v setcap >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq libcap2-bin
fi
# Without CAP_NET_ADMIN the link's buffer is small, and a burst of a thousand MADs can overflow it.
setcap cap_net_raw,cap_net_admin+ep /usr/bin/rockfall

# The interface gets no address, so that this machine's kernel does not answer for the device.
ip link set "$2" up
