name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # The tests have never been run on Ubuntu.
      image: rust:1.95-bookworm
      # The tests make network namespaces and TAPs, and leave orphans for an init to reap.
      options: --privileged --init
    env:
      ROCKFALL_CACHE: /var/cache/rockfall
    steps:
      - uses: actions/checkout@v4
      - name: Let git read the checkout, and add the linters
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
      - name: Keep the kernels between runs
        uses: actions/cache@v4
        with:
          path: /var/cache/rockfall/kernels
          key: kernels-${{ hashFiles('lab/src/kernel/**') }}
      - run: ./x test
      - run: ./x package
      - uses: actions/upload-artifact@v4
        with:
          name: deb
          path: target/debian/*.deb
