#!/bin/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# A guest's first process. It starts in the initramfs, moves onto the host's files, makes rxe0,
# and runs the agent. The lab writes `settings`, and reads lines that start with "rockfall-init:".

own=/run/rockfall

# By its path: by its name, busybox's shell would look for it through /proc.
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

enter_host_files() {
    tools=/bin
    . /settings
    for module in /modules/*; do
        [ ! -e "$module" ] || must busybox insmod "$module"
    done
    busybox mount -t 9p -o "ro,$p9,cache=loose" host /host || give_up lacks 9p
    must busybox mount -t tmpfs -o mode=755 changes /changes
    must busybox mkdir /changes/upper /changes/work
    busybox mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work \
        overlay /root || give_up lacks overlay
    must busybox mount -t proc proc /root/proc
    must busybox mount -t sysfs sysfs /root/sys
    busybox mount -t devtmpfs devtmpfs /root/dev || give_up lacks devtmpfs
    must busybox mkdir -p /root$own/bin /root$own/home
    must busybox cp /bin/busybox /init /settings /root$own
    exec /bin/busybox switch_root /root $own/busybox sh $own/init on-host-files
}

mount_file_systems() {
    must busybox mkdir /dev/pts /dev/shm
    must busybox ln -s /proc/self/fd /dev/fd
    must busybox ln -s fd/0 /dev/stdin
    must busybox ln -s fd/1 /dev/stdout
    must busybox ln -s fd/2 /dev/stderr
    # A kernel may lack any of these and still be of use.
    {
        busybox mount -t devpts devpts /dev/pts
        busybox mount -t tracefs tracefs /sys/kernel/tracing
        busybox mount -t configfs configfs /sys/kernel/config
    } 2>/dev/null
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

# Addresses come before rxe, so that their GID indexes are always the same.
make_port() {
    [ -e /sys/class/net/eth0 ] || give_up lacks virtio_net
    ipv6=/proc/sys/net/ipv6/conf/eth0
    if [ -d $ipv6 ]; then
        echo 0 >$ipv6/accept_dad
        echo 0 >$ipv6/router_solicitations
        echo 1 >$ipv6/keep_addr_on_down
    fi
    must busybox ip link set lo up
    must busybox ip link set eth0 mtu "$mtu" up
    for address in $addresses; do
        case $address in *:*) [ -d $ipv6 ] || continue ;; esac
        must busybox ip address add "$address" dev eth0
    done
    "$rdma" link add rxe0 type rxe netdev eth0 || give_up lacks rdma_rxe
    [ -e /dev/infiniband/rdma_cm ] || give_up lacks rdma_ucm
}

run_agent() {
    set -- /sys/class/virtio-ports/vport*
    [ -e "$1" ] || give_up lacks virtio_console
    must busybox ln -s "$rockfall" $own/bin/rockfall
    cd "$folder" 2>/dev/null || cd /
    echo rockfall >/proc/sys/kernel/hostname
    # Stacks are printed at the level of information.
    echo 7 >/proc/sys/kernel/printk
    HOME=$own/home PATH=$path $own/bin/rockfall guest agent <>"/dev/${1##*/}" >&0
    give_up "failed: the agent ended with status $?"
}

[ "$1" = on-host-files ] || enter_host_files
tools=$own
. $own/settings
mount_file_systems
make_port
run_agent
