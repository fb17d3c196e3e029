#!/usr/bin/env bash
# Runs unmodified Dataverse clients through the gateway. Arguments go to pytest.
# Needs Python 3.11 or later, Node.js 26, curl, openssl and micromamba; installs the rest itself.
set -euo pipefail
cd "$(dirname "$0")"

python3 -m venv .venv
PATH="$PWD/.venv/bin:$PATH"
pip install --quiet --disable-pip-version-check --requirement requirements.txt
npm ci --loglevel=error --no-audit --no-fund

shellcheck run.sh
ruff check
ruff format --check
npx eslint

cargo build --locked
export DVGATE="${CARGO_TARGET_DIR:-$PWD/../../target}/debug/dvgate"
../../.ci/conda powershell pytest "$@"
