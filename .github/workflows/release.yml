name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4
    - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
    - name: The tag is the workspace's version
      run: grep --quiet --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
    - run: cargo xtask dist
    - name: Add the simulator's image
      if: runner.os == 'Linux'
      run: |
        arch=$(dpkg --print-architecture)
        mkdir target/executables
        for program in kwok kwokctl; do cp "target/dist/$program-linux-$arch" "target/executables/$program"; done
        cargo xtask image --bin-dir target/executables --output target/images
        gzip <target/images/kwok.tar >"target/dist/kwok-image-$arch.tar.gz"
    - name: Test what was built
      if: matrix.runner == 'ubuntu-24.04'
      run: KWOK_TEST_DIST="$PWD/target/dist" cargo test --package kwok-tests --test e2e assets
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.runner }}
        path: target/dist

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/download-artifact@v4
      with:
        path: built
    - name: Join the platforms
      run: |
        mkdir dist
        for platform in built/*; do cp "$platform"/* dist; done
        cd dist
        rm SHA256SUMS
        sums=$(sha256sum -- *)
        echo "$sums" >SHA256SUMS
    - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes dist/*
      env:
        GH_TOKEN: ${{ github.token }}
