# A tag such as v0.3.0 runs every check, builds the binaries, and drafts a release that holds them.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    container: node:20-bookworm
    steps:
      - uses: actions/checkout@v6
      - name: The tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - uses: dtolnay/rust-toolchain@1.95
      - run: .ci/run

  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, name: linux-x86_64 }
          - { runner: ubuntu-24.04-arm, name: linux-aarch64 }
          - { runner: macos-26, name: macos-aarch64 }
          - { runner: ubuntu-24.04, name: linux-x86_64-static, flags: -C target-feature=+crt-static }
          - { runner: ubuntu-24.04-arm, name: linux-aarch64-static, flags: -C target-feature=+crt-static }
    runs-on: ${{ matrix.runner }}
    # A binary needs the C library that it was built with, or a later one. This image's is older than the runner's.
    container: ${{ startsWith(matrix.name, 'linux') && 'rust:1.95-bookworm' || '' }}
    steps:
      - uses: actions/checkout@v6
      - uses: dtolnay/rust-toolchain@1.95
      - run: cargo rustc --locked --release --package tabwire --bin tabwire -- -C strip=symbols ${{ matrix.flags }}
      - run: target/release/tabwire --version
      - run: tar -czf "tabwire-$GITHUB_REF_NAME-${{ matrix.name }}.tar.gz" LICENSE CHANGELOG.md -C target/release tabwire
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.name }}
          path: tabwire-*.tar.gz

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - name: The image builds, and its cluster becomes ready
        env:
          TABWIRE_APP_KEY: key
          TABWIRE_APP_SECRET: a-secret-for-this-check-alone
          TABWIRE_APP_API_TOKEN: a-token-for-this-check-alone
        run: |
          docker compose --file deploy/compose.yaml up --build --detach
          curl --fail --retry 10 --retry-all-errors http://127.0.0.1:6001/readyz
          curl --fail --retry 10 --retry-all-errors http://127.0.0.1:6002/readyz

  draft:
    needs: [test, build, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          path: release
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
        working-directory: release
      - name: The notes are the changelog's first entry
        run: awk '/^## / { entry++; next } entry == 1' CHANGELOG.md > notes.md
      - run: gh release create "$GITHUB_REF_NAME" release/* --draft --verify-tag --notes-file notes.md
        env:
          GH_TOKEN: ${{ github.token }}
