#!/bin/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# A guest's first process. It starts in the initramfs, asks for its settings, switches root to the
# host's files, makes the RDMA devices, and runs the agent. The lab reads lines that start with
# "rockfall-init:".
#
# The guest is saved while it waits for its settings, so no earlier step may depend on the run. Put
# all other steps before that point, so that a resumed guest skips them.

own=/run/rockfall
upper=/changes/upper$own

# Use the full path: given only the name, busybox's shell would need /proc to find the program.
busybox() {
    $tools/busybox "$@"
}

give_up() {
    echo "rockfall-init: $*"
    busybox reboot -f
}

must() {
    "$@" || give_up "failed: $*"
}

load_modules() {
    for module in /modules/*; do
        [ ! -e "$module" ] || must busybox insmod "$module"
    done
    must busybox rm -r /modules
}

mount_kernel_file_systems() {
    must busybox mount -t proc proc /proc
    must busybox mount -t sysfs sysfs /sys
    busybox mount -t devtmpfs devtmpfs /dev || give_up lacks devtmpfs
    must busybox mkdir /dev/pts /dev/shm
    must busybox ln -s /proc/self/fd /dev/fd
    must busybox ln -s fd/0 /dev/stdin
    must busybox ln -s fd/1 /dev/stdout
    must busybox ln -s fd/2 /dev/stderr
    # These file systems are optional.
    {
        busybox mount -t devpts devpts /dev/pts
        busybox mount -t tracefs tracefs /sys/kernel/tracing
        busybox mount -t debugfs debugfs /sys/kernel/debug
        busybox mount -t configfs configfs /sys/kernel/config
    } 2>/dev/null
}

exists() {
    [ -e "$1" ]
}

# Opens the agent's channel on descriptor 3.
open_channel() {
    exists /sys/bus/virtio/devices/* || give_up lacks virtio_pci
    exists /sys/bus/virtio/drivers/virtio_console || give_up lacks virtio_console
    until exists /dev/vport*; do busybox usleep 10000; done
    set -- /dev/vport*
    exec 3<>"$1"
}

prepare() {
    tools=/bin
    load_modules
    mount_kernel_file_systems
    busybox grep -qw 9p /proc/filesystems || give_up lacks 9p
    must busybox mount -t tmpfs -o mode=755 changes /changes
    must busybox mkdir -p /changes/work $upper/bin $upper/home
    must busybox cp /bin/busybox /init $upper
    must busybox ip link set lo up
    echo rockfall >/proc/sys/kernel/hostname
    open_channel
}

take_settings() {
    echo 'settings?' >&3
    read -r length <&3
    must busybox head -c "$length" <&3 >$upper/settings
    . $upper/settings
}

enter_host_files() {
    busybox mount -t 9p -o "ro,$p9,cache=loose" host /host || give_up lacks 9p
    busybox mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work \
        overlay /root || give_up lacks overlay
    for folder in /proc /sys /dev; do
        must busybox mount --move $folder /root$folder
    done
    exec /bin/busybox switch_root /root $own/busybox sh $own/init on-host-files
}

mount_host_folders() {
    if [ "$modules" ]; then
        must busybox mkdir -p "/lib/modules/$release"
        must busybox mount --bind "$modules" "/lib/modules/$release"
    fi
    if [ "$shared" ]; then
        must busybox mkdir -p "$shared"
        must busybox mount -t 9p -o "$p9" shared "$shared"
        export ROCKFALL_SHARED="$shared"
    fi
}

put() {
    echo "$1" >"$2" || give_up "failed: writing $1 to $2"
}

# Arguments: an interface, and one word of $nics, which is MAC,ADDRESS/PREFIX,ADDRESS/PREFIX...
bring_up() {
    ipv6=/proc/sys/net/ipv6/conf/$1
    if [ -d "$ipv6" ]; then
        # After an MTU below 1280, IPv6 starts again from the defaults. With duplicate address
        # detection, rdma_cm could then resolve no neighbour for up to 2 s.
        for settings in "$ipv6" "$ipv6/../default"; do
            echo 0 >"$settings/accept_dad"
            echo 0 >"$settings/router_solicitations"
        done
        echo 1 >"$ipv6/keep_addr_on_down"
    fi
    must busybox ip link set "$1" address "${2%%,*}" mtu "$mtu" up
    rest=$2,
    while rest=${rest#*,} && [ "$rest" ]; do
        address=${rest%%,*}
        case $address in *:*) [ -d "$ipv6" ] || continue ;; esac
        must busybox ip address add "$address" dev "$1"
    done
}

# Call this after the addresses are added, so that their GID indexes are always the same.
add_device() {
    "$rdma" link add "$1" type rxe netdev "$2" || give_up lacks rdma_rxe
}

make_separate_ports() {
    # All NICs are on one switch, and by default each would answer ARP for the addresses of all.
    if [ $# -gt 1 ]; then
        put 1 /proc/sys/net/ipv4/conf/all/arp_ignore
        put 2 /proc/sys/net/ipv4/conf/all/arp_announce
    fi
    index=0
    for nic; do
        bring_up eth$index "$nic"
        add_device rxe$index eth$index
        index=$((index + 1))
    done
}

# A NIC's carrier comes a moment after the NIC is up. The wait is short, as the link may be down.
wait_for_active_slave() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        read -r active <"$bonding/active_slave" && [ "$active" ] && return
        busybox usleep 100000
    done
}

make_bond() {
    bonding=/sys/class/net/bond0/bonding
    [ -e /sys/class/net/bonding_masters ] || give_up lacks bonding
    [ -d $bonding ] || put +bond0 /sys/class/net/bonding_masters
    put active-backup $bonding/mode
    put 100 $bonding/miimon
    bring_up bond0 "$1"
    index=0
    for nic; do
        must busybox ip link set eth$index address "${nic%%,*}"
        put +eth$index $bonding/slaves
        [ $index != 0 ] || wait_for_active_slave
        index=$((index + 1))
    done
    add_device rxe0 bond0
}

make_ports() {
    [ -e /sys/class/net/eth0 ] || give_up lacks virtio_net
    # shellcheck disable=SC2086 # Each NIC is one word.
    set -- $nics
    if [ "$bond" = true ]; then make_bond "$@"; else make_separate_ports "$@"; fi
    [ -e /dev/infiniband/rdma_cm ] || give_up lacks rdma_ucm
}

run_agent() {
    must busybox ln -s "$rockfall" $own/bin/rockfall
    cd "$folder" 2>/dev/null || cd /
    # The kernel prints stacks at KERN_INFO.
    echo 7 >/proc/sys/kernel/printk
    HOME=$own/home PATH=$path $own/bin/rockfall guest agent <&3 >&3 3>&-
    give_up "failed: the agent ended with status $?"
}

if [ "$1" != on-host-files ]; then
    prepare
    take_settings
    enter_host_files
fi
tools=$own
. $own/settings
mount_host_folders
make_ports
run_agent
