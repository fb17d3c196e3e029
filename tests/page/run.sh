#!/usr/bin/env bash
# Lints and type-checks the status page, and tries it in Chromium.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo build --locked
.ci/install chromium
npm ci --prefix tests/page --no-audit --no-fund
PATH=$PWD/tests/page/node_modules/.bin:$PATH

eslint --config tests/page/eslint.config.js src/admin/page tests/page tests/deploy
tsc --project tests/page
CHROMIUM=$(command -v chromium) node --test tests/page/page.test.js
