#!/usr/bin/env bash
# Builds dvgate for Windows, and runs its commands under Wine. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."

.ci/install curl gcc-mingw-w64-x86-64 jq nasm wine wine64

# The standard library is built from its source, and this is the newest Rust whose source conda-forge has.
toolchain=$PWD/target/conda/rust
[[ -d $toolchain/conda-meta ]] || micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge rust=1.96 rust-src=1.96
cross=(--locked --ignore-rust-version -Zbuild-std --target x86_64-pc-windows-gnu --target-dir target/windows)
RUSTC=$toolchain/bin/rustc RUSTC_BOOTSTRAP=1 RUSTFLAGS='-D warnings' "$toolchain/bin/cargo" build "${cross[@]}"

scratch=$(mktemp -d)
export WINEPREFIX=$scratch/wine WINEDLLOVERRIDES='mscoree,mshtml=' WINEDEBUG=-all
# It ends only the processes of this prefix.
trap 'wineserver --kill || true; rm -rf "$scratch"' EXIT
cp target/windows/x86_64-pc-windows-gnu/debug/dvgate.exe "$scratch"
x86_64-w64-mingw32-gcc -Wall -Werror -shared -o "$scratch/bcryptprimitives.dll" tests/windows/bcryptprimitives.c -ladvapi32
cd "$scratch"
wineboot --init 2>/dev/null
# Services need a server that has started on the finished prefix, and stays.
wineserver --wait
wineserver --persistent
wineboot

dvgate() { wine dvgate.exe "$@"; }
call() { curl --silent --noproxy '*' --fail --header "Authorization: Bearer $DVGATE_KEY" "$@"; }
is_ready() { call "$admin/readyz"; }
is_gone() { ! call "$admin/healthz"; }
writes() { call "$simulator/_simulator/stats" | jq .total.writes; }
has_written() { (($(writes) == $1)); }
wait_for() {
  for _ in {1..600}; do
    "$@" >/dev/null && return
    sleep 0.1
  done
  echo "waited in vain for: $*" >&2
  tail ./*.log logs/* >&2
  return 1
}

echo "== demo"
dvgate demo --once | tee demo.log
grep --quiet '240 succeeded,   0 failed,   0 answered 429' demo.log

echo "== simulate, init, check and completions"
dvgate simulate --listen 127.0.0.1:0 --accounts 0 >simulate.log &
wait_for grep 'http://' simulate.log
simulator=$(grep --only-matching --max-count 1 'http://127.0.0.1:[0-9]*' simulate.log)
dvgate init --url "$simulator" </dev/null
DVGATE_KEY=$(grep '^key' dvgate.toml | cut -d'"' -f2)
# Below the ports that the kernel hands out.
port=$((20000 + RANDOM % 10000))
admin=http://127.0.0.1:$((port + 1))
export DVGATE_KEY DVGATE_URL=http://127.0.0.1:$port
accounts=$DVGATE_URL/api/data/v9.2/accounts
sed --in-place "s/:8080/:$port/; s/:9090/:$((port + 1))/" dvgate.toml
dvgate check
dvgate completions powershell >completions.ps1
grep --quiet Register-ArgumentCompleter completions.ps1

echo "== a job through a crash"
sed --in-place 's/^\[\[pool\]\]/&\npaused = true/' dvgate.toml
wine dvgate.exe serve 2>serve.log &
gateway=$!
wait_for is_ready
call --header 'Dvgate-Async: true' --json '{"name":"queued"}' "$accounts" >/dev/null
kill -KILL "$gateway"
wait_for is_gone
has_written 0
sed --in-place '/^paused/d' dvgate.toml

echo "== as a service"
folder=$(winepath --windows "$scratch")
wine sc create dvgate binPath= "$folder\\dvgate.exe serve --config $folder\\dvgate.toml"
wine sc start dvgate
wait_for is_ready
wait_for has_written 1

echo "== send, export, jobs and backup"
printf '\xef\xbb\xbfName;Revenue\r\nZo\xc3\xab;1,5\r\nsimulator:fail;2\r\n' >accounts.csv
dvgate send accounts.csv "$accounts" && exit 1
has_written 2
grep --quiet simulator:fail accounts.csv.failed.csv
dvgate export "$accounts?\$select=name,revenue" out.csv
grep --quiet 'Zoë,1.5' out.csv
[[ $(dvgate jobs list --json | wc --lines) == 2 ]]
dvgate backup copy.db

echo "== the service drains"
wine sc stop dvgate
wait_for is_gone
grep --quiet '"drained"' logs/*.log
