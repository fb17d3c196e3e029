#!/usr/bin/env bash
# Runs unmodified Dataverse clients through the gateway. Arguments go to pytest.
# Needs Python 3.11 or later, Node.js 26, curl, openssl and micromamba; installs the rest itself.
set -euo pipefail
cd "$(dirname "$0")"

python3 -m venv .venv
PATH="$PWD/.venv/bin:$PATH:$PWD/.powershell/bin"
pip install --quiet --disable-pip-version-check --requirement requirements.txt
npm ci --loglevel=error --no-audit --no-fund
command -v pwsh >/dev/null || micromamba create --yes --quiet --prefix "$PWD/.powershell" --channel conda-forge powershell=7.6

shellcheck run.sh
ruff check
ruff format --check
npx eslint

cargo build --locked
export DVGATE="${CARGO_TARGET_DIR:-$PWD/../../target}/debug/dvgate"
pytest "$@"
