#!/usr/bin/env bash
# The step of action.yml.
set -euo pipefail

refuse() {
  echo "error: $1" >&2
  exit 1
}

case "$INPUT_COMMAND" in
kwokctl) crate=kwokctl ;;
kwok) crate=kwok-sim ;;
*) refuse "the input 'command' is '$INPUT_COMMAND'; write kwokctl or kwok" ;;
esac
[[ $INPUT_CLUSTER == true || $INPUT_CLUSTER == false ]] || refuse "the input 'cluster' is '$INPUT_CLUSTER'; write true or false"

root="$RUNNER_TEMP/kwok-rs"
mkdir -p "$root/bin"
if [ -z "$INPUT_VERSION" ]; then
  cargo install --locked --force --root "$root" --path "$GITHUB_ACTION_PATH/crates/$crate"
else
  asset="$INPUT_COMMAND-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')"
  release="$GITHUB_SERVER_URL/$INPUT_REPOSITORY/releases/download/v${INPUT_VERSION#v}"
  for file in SHA256SUMS "$asset"; do
    curl --fail --silent --show-error --location --retry 3 --output "$root/$file" "$release/$file" ||
      refuse "cannot download $release/$file; check the inputs 'kwok-version' and 'repository'"
  done
  (cd "$root" && grep "  $asset\$" SHA256SUMS | shasum --algorithm 256 --check --quiet) ||
    refuse "$asset does not match the release's SHA256SUMS"
  install "$root/$asset" "$root/bin/$INPUT_COMMAND"
fi
echo "$root/bin" >>"$GITHUB_PATH"
"$root/bin/$INPUT_COMMAND" --version

if [[ $INPUT_COMMAND == kwokctl && $INPUT_CLUSTER == true ]]; then
  # xargs splits at spaces and honours quotes, and expands nothing.
  xargs "$root/bin/kwokctl" <<<"create cluster $INPUT_FLAGS"
fi
