#!/usr/bin/env bash
# The one entry script: installs the system packages that are missing, builds, and goes.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
unpacked=$root/target/unpacked
PATH=$PATH:$unpacked/open-iscsi/sbin:$unpacked/open-iscsi/usr/sbin

build_packages=(gcc libc6-dev)
# What it takes to fetch a kernel, to boot a guest, and to run stock programs in it.
lab_packages=(
    debian-archive-keyring python-apt-common qemu-system-x86 busybox-static kmod xz-utils zstd iproute2
    ibverbs-providers ibverbs-utils rdmacm-utils
)
# For the storage workloads. fio's service is installed disabled.
workload_packages=(fio)
bench_packages=(iperf3 perftest tshark)
test_packages=(
    chromium fonts-dejavu-core iputils-ping libarchive-tools libibumad-dev libibverbs-dev librdmacm-dev parallel
    infiniband-diags libfabric-bin mmdebstrap procps python3-pyverbs qperf strace ucx-utils
    libopenmpi-dev openmpi-bin man-db python3-pytest python3-venv rpm shellcheck bubblewrap
)
# libvirt-daemon has no service: the test of the Vagrantfile starts libvirt itself.
slow_test_packages=(
    git openssh-client sudo vagrant vagrant-libvirt libvirt-daemon dnsmasq-base iptables qemu-utils e2fsprogs
)

usage() {
    cat <<'TEXT'
usage: ./x run SCENARIO [OPTION]...   run a scenario, as `rockfall run` does
       ./x test [--all]               check formatting, lint, and run the tests; --all adds the slow ones
       ./x bench [NAME]...            measure, as `rockfall bench` does
       ./x soak [MINUTES]             churn connections with a guest under faults, for 30 minutes by default
       ./x interop OPTION...          test against another machine's RDMA NIC, and write one file
       ./x package                    build a .deb, in target/debian
       ./x COMMAND...                 any other rockfall command, such as `list`
TEXT
}

cannot_run() {
    printf 'error: %s\n' "$1" >&2
    exit 3
}

install_missing() {
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        echo "note: this is not Debian or Ubuntu; install your system's equivalents of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    echo "Installing missing packages: ${missing[*]}" >&2
    if ((EUID != 0)); then
        command -v sudo >/dev/null || cannot_run "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    # One unreachable source fails the update, though the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 ||
        cannot_run "could not install: ${missing[*]}"
}

# Unpacks a package that only guests need, since installing it would start its daemon here.
unpack() {
    command -v apt-get >/dev/null || return 0
    local folder=$unpacked/$1 libraries
    if [[ ! -d $folder ]]; then
        echo "Unpacking $1 into $folder" >&2
        rm -rf "$folder.partial"
        mkdir -p "$folder.partial"
        (cd "$folder.partial" && apt-get download -qq "$1" 2>/dev/null && dpkg-deb -x ./*.deb .) ||
            cannot_run "could not download $1; run: apt-get update"
        mv "$folder.partial" "$folder"
    fi
    mapfile -t libraries < <(dpkg-deb -f "$folder"/*.deb Depends | grep -oP '(^|, )\Klib[^ ,]+')
    install_missing "${libraries[@]}"
}

provide_workloads() {
    install_missing "${workload_packages[@]}"
    [[ -x /sbin/iscsid ]] || unpack open-iscsi
}

need_cargo() {
    PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    command -v cargo >/dev/null || cannot_run "cargo is missing; install Rust from https://rustup.rs"
    command -v cc >/dev/null || install_missing "${build_packages[@]}"
}

rockfall() {
    need_cargo
    exec cargo run --release --locked --manifest-path "$root/Cargo.toml" --bin rockfall -- "$@"
}

package() {
    (($# == 0)) || { usage >&2 && exit 2; }
    install_missing binutils dpkg-dev
    command -v dpkg-deb >/dev/null || cannot_run "a .deb needs dpkg; here, use: cargo install --locked --path bin"
    need_cargo
    cd "$root"
    local target=${CARGO_TARGET_DIR:-target}
    cargo build --release --locked --bin rockfall
    packaging/deb.sh "$target/release/rockfall" "$target/debian" "${lab_packages[@]}"
}

lint_python() {
    local tools=target/python-tools
    if [[ ! -x $tools/bin/mypy ]]; then
        echo "Installing ruff and mypy into $tools" >&2
        /usr/bin/python3 -m venv "$tools"
        "$tools/bin/pip" install --quiet ruff mypy pytest
    fi
    "$tools/bin/ruff" format --check --no-cache examples
    "$tools/bin/ruff" check --no-cache examples
    "$tools/bin/mypy" --strict --cache-dir "$tools/cache" examples
}

lint() {
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    cargo clippy --locked --package rockfall --no-default-features -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps
    find . -name target -prune -o -name '*.sh' -print0 | xargs -0 shellcheck x .ci/run
    lint_python
}

run_tests() {
    local slow=()
    case "$*" in
    "") ;;
    --all) slow=(--include-ignored) ;;
    *) usage >&2 && exit 2 ;;
    esac
    cd "$root"
    install_missing "${build_packages[@]}" "${lab_packages[@]}" "${bench_packages[@]}" "${test_packages[@]}"
    provide_workloads
    if ((${#slow[@]})); then
        install_missing "${slow_test_packages[@]}"
        unpack openssh-server
    fi
    need_cargo
    lint
    # A background job inherits these ignored, and the tests send them.
    env --default-signal=HUP,INT,QUIT cargo test --locked --workspace --no-fail-fast -- "${slow[@]}"
}

soak() {
    [[ ${*:-30} =~ ^[0-9]{1,6}$ ]] || { usage >&2 && exit 2; }
    cd "$root"
    install_missing "${build_packages[@]}" "${lab_packages[@]}" iputils-ping procps
    need_cargo
    ROCKFALL_SOAK_MINUTES=${1:-30} cargo test --locked --workspace --test soak -- --ignored --nocapture
}

interop() {
    need_cargo
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --package rockfall-tests --bins
    local program=${CARGO_TARGET_DIR:-$root/target}/release/interop
    ((EUID != 0)) || exec "$program" "$@"
    # For a raw link and its large buffer. The user stays the same, so that ssh finds the user's keys.
    local caps=+net_raw,+net_admin
    exec sudo setpriv --reuid="$UID" --regid="$(id -g)" --init-groups --inh-caps=$caps --ambient-caps=$caps \
        env HOME="$HOME" PATH="$PATH" SSH_AUTH_SOCK="${SSH_AUTH_SOCK-}" "$program" "$@"
}

case ${1-} in
"") usage >&2 && exit 2 ;;
-h | --help) usage ;;
interop) interop "${@:2}" ;;
package) package "${@:2}" ;;
soak) soak "${@:2}" ;;
test) run_tests "${@:2}" ;;
run | prove | lab | hunt)
    need_cargo
    install_missing "${lab_packages[@]}"
    provide_workloads
    rockfall "$@"
    ;;
bench)
    install_missing "${lab_packages[@]}" "${bench_packages[@]}"
    rockfall "$@"
    ;;
*) rockfall "$@" ;;
esac
