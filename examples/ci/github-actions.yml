# Runs a project's RDMA tests with no NIC, kernel module or root. Copy this to .github/workflows, and
# set the repository's variable ROCKFALL_GIT to the URL of rockfall's repository.
name: rdma

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y ibverbs-providers iproute2 rdmacm-utils
      - run: rustup update stable && cargo install --locked --git "$ROCKFALL_GIT" rockfall
        env:
          ROCKFALL_GIT: ${{ vars.ROCKFALL_GIT }}
      - run: rockfall exec --private -- ./test.sh
      - run: rockfall exec --private --fault 'drop rc every=10' --require-hits -- ./test.sh
