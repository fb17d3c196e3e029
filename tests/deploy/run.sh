#!/usr/bin/env bash
# Puts each file of deploy/, and the release workflow, through its own tool.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo build --locked
.ci/install curl docker-compose prometheus python3-venv systemd yq
tools=target/deploy-tools
[[ -d $tools ]] || /usr/bin/python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --requirement tests/deploy/requirements.txt

dvgate=$(realpath "${CARGO_TARGET_DIR:-target}/debug/dvgate")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

secret=a-secret-of-more-than-thirty-two-characters
export APP1_SECRET=$secret APP2_SECRET=$secret CALLER_KEY=$secret GRAFANA_PASSWORD=$secret
export POSTGRES_PASSWORD=$secret STORE=postgres://dvgate@postgres/dvgate
mkdir "$scratch/secrets"
echo "$STORE" >"$scratch/secrets/store"
echo "$secret" | tee "$scratch"/secrets/{app1,app2,caller} >/dev/null

check_config() {
  cat >"$scratch/dvgate.toml"
  "$dvgate" check --offline --config "$scratch/dvgate.toml"
}

echo "== Dockerfile"
"$tools/bin/hadolint" deploy/Dockerfile

echo "== Compose"
docker-compose --file deploy/compose/compose.yaml config --quiet
check_config <deploy/compose/config/dvgate.toml
docker-compose --file deploy/compose/replicas.yaml config --quiet
check_config <deploy/compose/replicas/dvgate.toml

echo "== Kubernetes"
for manifest in deploy/kubernetes/*.yaml; do
  "$tools/bin/kubernetes-validate" --strict "$manifest"
  yq --raw-output 'select(.kind == "ConfigMap").data["dvgate.toml"]' "$manifest" | check_config
done

echo "== Azure"
# The package is built for an older .NET than the one that comes with it.
DOTNET_ROLL_FORWARD=Major .ci/conda bicep bicep build deploy/azure/main.bicep --outdir "$scratch" 2>&1 | tee "$scratch/findings"
# A build also lints, but exits with 0 after a warning, even one about a misspelt property.
[[ ! -s $scratch/findings ]]
cp "$scratch"/secrets/* "$scratch"
check_config <deploy/azure/dvgate.toml

echo "== Release workflow"
.ci/conda actionlint actionlint .github/workflows/release.yml

echo "== systemd"
sed "s|/usr/local/bin/dvgate|$dvgate|" deploy/systemd/dvgate.service >"$scratch/dvgate.service"
# Without this option, a misspelt setting is only a warning.
systemd-analyze verify --recursive-errors=no "$scratch/dvgate.service"
systemd-analyze security --offline=true --threshold=20 "$scratch/dvgate.service" | tail -n 1
check_config <deploy/systemd/dvgate.toml

echo "== Prometheus and Grafana"
promtool check config deploy/prometheus/prometheus.yml
promtool test rules tests/deploy/alerts.test.yml
node --test tests/deploy/scrape.test.mjs
