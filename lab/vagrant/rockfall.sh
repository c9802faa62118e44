#!/bin/sh
# Builds the project in ~/rockfall, and installs the command with the right to open a raw link.
set -eu

sudo apt-get update -qq
sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    ca-certificates curl gcc libc6-dev libcap2-bin

# Debian's Rust is older than the project's.
if [ ! -x ~/.cargo/bin/cargo ]; then
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal
fi

cd ~/rockfall
~/.cargo/bin/cargo build --release --locked --bin rockfall
sudo install target/release/rockfall /usr/local/bin/
sudo setcap cap_net_raw+ep /usr/local/bin/rockfall
