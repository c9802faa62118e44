#!/usr/bin/env bash
# usage: fresh-system.sh SUITE FOLDER SCRIPT
# Runs SCRIPT in a copy of the checkout, on a minimal Debian in FOLDER that has only Rust added.
# Run it from the checkout, as root, as the first process of new mount and PID namespaces.
set -euo pipefail

root=$2
mount --bind "$root" "$root"
if [[ ! -d $root/usr ]]; then
    # rustup and Cargo need certificates, including this machine's own.
    mmdebstrap --quiet --variant=minbase --include=ca-certificates "$1" "$root"
    cp -rL /usr/local/share/ca-certificates "$root/usr/local/share"
    chroot "$root" update-ca-certificates
fi
mkdir -p "$root/opt/rust" "$root/rockfall"
git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$root/rockfall"

mount --bind -o ro "$(rustc --print sysroot)" "$root/opt/rust"
for folder in dev proc sys; do mount --rbind /$folder "$root/$folder"; done
# After chroot, the kernel would refuse the tests their user namespaces.
cd "$root"
pivot_root . mnt
umount --lazy /mnt
cd /rockfall
env -i HOME=/root LANG=C.UTF-8 PATH=/opt/rust/bin:/usr/sbin:/usr/bin bash -ec "$3"
