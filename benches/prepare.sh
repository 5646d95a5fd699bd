# shellcheck shell=bash
# Sourced by both benchmark commands, from the repository's root.
source tests/common.sh

tests/install >&2
if [ -z "${GUICHET_BIN_DIR:-}" ]; then
  "$CARGO" build --locked --release --workspace
  export GUICHET_BIN_DIR=target/release
fi
