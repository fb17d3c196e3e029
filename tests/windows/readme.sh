#!/usr/bin/env bash
# Runs the README's PowerShell lines in pwsh, against a gateway before the simulator. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo build --locked
root=$PWD
dvgate=$(realpath "${CARGO_TARGET_DIR:-target}/debug/dvgate")
scratch=$(mktemp -d)
trap 'jobs -p | xargs kill; rm -r "$scratch"' EXIT
cd "$scratch"

# Prints the first match in a log, once it is there.
wait_for() {
  for _ in {1..600}; do
    grep --only-matching --max-count 1 --perl-regexp "$1" "$2" && return
    sleep 0.1
  done
  return 1
}

"$dvgate" simulate --listen 127.0.0.1:0 >simulate.log &
"$dvgate" init --url "$(wait_for 'http://127.0.0.1:\d+' simulate.log)" >/dev/null
sed --in-place 's/:8080/:0/; s/:9090/:0/' dvgate.toml
"$dvgate" serve 2>serve.log &
address=$(wait_for '"address":"\K[^"]+' serve.log)

sed --quiet '/^...powershell$/,/^...$/{/^`/!p}' "$root/README.md" | sed "s/127.0.0.1:8080/$address/" >readme.ps1
POWERSHELL_TELEMETRY_OPTOUT=1 "$root/.ci/conda" powershell pwsh -NoProfile -Command './readme.ps1 | ConvertTo-Json' | grep UserId
