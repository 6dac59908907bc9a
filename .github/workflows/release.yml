# NEVER RUN. This workflow has not been run on any runner, and Demiurge has never been built or tested on macOS.
# It makes a draft, so that a person looks at the first release before anyone can download it.
name: Release (never run)

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # A Linux build needs the glibc that it was built with, or a newer one.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[#@]//')"
      - name: Build the wheel and the archive
        run: |
          .ci/notices
          .ci/wheel dist
          mkdir archive
          unzip -j dist/*.whl '*/scripts/demiurge' -d archive
          cp LICENSE NOTICE* archive
          tar -C archive -czf "dist/demiurge-$GITHUB_REF_NAME-$(rustc --print host-tuple).tar.gz" .
      - name: Run a turn from the wheel
        run: .ci/install-check dist/*.whl
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: dist

  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- * > ../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./* ../SHA256SUMS
