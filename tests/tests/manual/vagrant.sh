#!/usr/bin/env bash
# usage: vagrant.sh FOLDER SCRIPT
# Brings up the machines of FOLDER/Vagrantfile from FOLDER/box/debian.box, runs SCRIPT here, and
# destroys the machines. Run it as root, as the first process of new mount, network and PID
# namespaces: libvirt then has its own state and networks, and ends with this script.
set -euo pipefail

cd "$1"
ip link set lo up
mount -t sysfs none /sys
mount -t tmpfs none /run
for folder in etc var; do
    mkdir -p state/$folder/{upper,work}
    mount -t overlay -o lowerdir=/$folder,upperdir=state/$folder/upper,workdir=state/$folder/work none /$folder
done
mkdir -p /etc/libvirt /var/lib/libvirt/images /var/log/libvirt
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
vagrant box add --name debian/bookworm64 box/debian.box
trap 'vagrant destroy --force' EXIT
ssh-agent bash -ex "$2"
