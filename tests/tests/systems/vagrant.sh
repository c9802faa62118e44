#!/usr/bin/env bash
# usage: vagrant.sh FOLDER SCRIPT
# Brings up the machines of FOLDER/Vagrantfile from FOLDER/debian.box, runs SCRIPT on this side, and
# destroys the machines. Run it as root, as the first process of new mount, network and PID
# namespaces: libvirt then has its own state and networks, and ends with this script.
set -euo pipefail

cd "$1"
ip link set lo up
mount -t sysfs none /sys
mkdir -p state/{etc,lib,log,cache}/libvirt state/lib/libvirt/images state/work
mount -t tmpfs none /run
mount -t overlay -o lowerdir=/etc,upperdir=state/etc,workdir=state/work none /etc
for folder in lib log cache; do mkdir -p "/var/$folder/libvirt" && mount --bind "state/$folder/libvirt" "/var/$folder/libvirt"; done
id libvirt-qemu &>/dev/null || useradd --system --user-group libvirt-qemu
cat >/etc/libvirt/qemu.conf <<'TEXT'
user = "root"
group = "root"
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
remember_owner = 0
TEXT
echo 'auth_unix_rw = "none"' >/etc/libvirt/libvirtd.conf
libvirtd --daemon

export VAGRANT_HOME=$PWD/state/vagrant VAGRANT_DEFAULT_PROVIDER=libvirt VAGRANT_CHECKPOINT_DISABLE=1
vagrant box add --name debian/bookworm64 debian.box
trap 'vagrant destroy --force' EXIT
bash -ex "$2"
