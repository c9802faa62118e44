#!/usr/bin/env bash
# usage: make-box.sh FOLDER
# Makes FOLDER/debian.box, an emulated Debian 12 for vagrant-libvirt, from Debian's packages alone.
# Its machines reach no mirror, so it also has the packages that provisioning would install.
set -euo pipefail

mkdir -p "$1"
cd "$1"
system=(linux-image-amd64 systemd-sysv udev dbus ifupdown isc-dhcp-client openssh-server sudo)
provisioned=(iproute2 kmod ibverbs-providers ibverbs-utils rdmacm-utils perftest libcap2-bin)
mmdebstrap --quiet --variant=apt --include="${system[*]} ${provisioned[*]}" bookworm root

chroot root useradd --create-home --shell /bin/bash vagrant
install -D -m 600 /usr/share/rubygems-integration/all/gems/vagrant-*/keys/vagrant.pub root/home/vagrant/.ssh/authorized_keys
chroot root chown -R vagrant: /home/vagrant
echo 'vagrant ALL=(ALL) NOPASSWD: ALL' >root/etc/sudoers.d/vagrant
printf '%s\n' 'auto eth0' 'iface eth0 inet dhcp' >root/etc/network/interfaces.d/eth0
echo '127.0.0.1 localhost' >root/etc/hosts
: >root/etc/resolv.conf
# Each machine makes its own id, and so gets its own DHCP lease.
: >root/etc/machine-id

# QEMU starts the kernel itself, so the disk needs no boot loader.
cp -L root/vmlinuz root/initrd.img .
mke2fs -q -t ext4 -d root disk 4G
qemu-img convert -O qcow2 disk box.img
echo '{"provider": "libvirt", "format": "qcow2", "virtual_size": 5}' >metadata.json
cat >Vagrantfile <<TEXT
Vagrant.configure("2") do |config|
  config.vm.provider :libvirt do |libvirt|
    libvirt.driver = "qemu"
    libvirt.cpu_mode = "custom"
    libvirt.cpu_model = "qemu64"
    libvirt.kernel = "$PWD/vmlinuz"
    libvirt.initrd = "$PWD/initrd.img"
    libvirt.cmd_line = "root=/dev/vda rw net.ifnames=0 mitigations=off"
    libvirt.graphics_type = "none"
    libvirt.management_network_mode = "none"
  end
end
TEXT
tar -cf debian.box metadata.json Vagrantfile box.img
rm -r root disk box.img
