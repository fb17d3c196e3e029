# A tag such as v0.2.0 drafts a release with binaries and their checksums, and pushes the image.
name: Release

on:
  push:
    tags: ["v[0-9]+.*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # Keep it equal to `rust-version` in Cargo.toml.
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  draft:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - name: The tag names the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}

  binaries:
    needs: draft
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the glibc that it was built with, or a later one.
          - { target: x86_64-unknown-linux-gnu, os: ubuntu-22.04 }
          - { target: aarch64-unknown-linux-gnu, os: ubuntu-22.04-arm }
          - { target: aarch64-apple-darwin, os: macos-15 }
          - { target: x86_64-apple-darwin, os: macos-15-intel }
          # A fresh Windows Server has no Visual C++ runtime.
          - { target: x86_64-pc-windows-msvc, os: windows-2022, rustflags: -C target-feature=+crt-static }
    runs-on: ${{ matrix.os }}
    permissions:
      contents: write
    env:
      RUSTFLAGS: ${{ matrix.rustflags }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The binary runs
        run: cargo run --release --locked --target ${{ matrix.target }} -- demo --once
      - uses: taiki-e/upload-rust-binary-action@v1
        with:
          bin: dvgate
          target: ${{ matrix.target }}
          include: README.md,CHANGELOG.md,LICENSE-APACHE,LICENSE-MIT,config,deploy,docs
          leading-dir: true
          checksum: sha256
          token: ${{ github.token }}

  image:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Build, try and push it, and add its digest to the release
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker build --file deploy/Dockerfile --tag "$image" .
          docker run --rm "$image" demo --once
          docker push "$image"
          docker inspect --format '{{index .RepoDigests 0}}' "$image" >image.txt
          gh release upload "$GITHUB_REF_NAME" image.txt --clobber
