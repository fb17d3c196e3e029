#!/usr/bin/env bash
# Runs the tests that need PostgreSQL, on a private server that is thrown away afterwards.
#
#   tests/postgres.sh                  the store, job and replica suites
#   tests/postgres.sh with COMMAND...  any command, with the server's URL in DVGATE_TEST_POSTGRES
#   tests/postgres.sh start FOLDER     starts the server in FOLDER, creating it at first; prints its URL
#   tests/postgres.sh crash FOLDER     ends it without a checkpoint
#   tests/postgres.sh pooler FOLDER    runs PgBouncer in session mode before it, on a socket in FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."

# PostgreSQL refuses to run as root.
server() {
  local programs=(/usr/lib/postgresql/*/bin) as=()
  ((EUID != 0)) || as=(runuser -u postgres --)
  (cd / && "${as[@]}" "${programs[-1]}/$1" "${@:2}")
}

create() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  openssl req -x509 "${key[@]}" -subj /CN=authority -keyout "$1/ca.key" -out "$1/ca.crt" 2>/dev/null
  openssl req -x509 "${key[@]}" -subj /CN=localhost -keyout "$1/server.key" -out "$1/server.crt" \
    -CA "$1/ca.crt" -CAkey "$1/ca.key" \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE 2>/dev/null
  ((EUID != 0)) || chown -R postgres "$1"
  server initdb --pgdata "$1/data" --username postgres --auth trust --no-sync >/dev/null
  cat >>"$1/data/postgresql.conf" <<EOF
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 300
ssl = on
ssl_cert_file = '$1/server.crt'
ssl_key_file = '$1/server.key'
EOF
}

start() {
  [[ -d $1/data ]] || create "$1"
  local port
  for _ in {1..10}; do
    # Below the ports that the kernel hands out, so that it is still free after a crash.
    port=$(cat "$1/port" 2>/dev/null || echo $((20000 + RANDOM % 10000)))
    if server pg_ctl start --pgdata "$1/data" --log "$1/log" --options "-p $port" >/dev/null; then
      echo "$port" >"$1/port"
      echo "postgres://postgres@127.0.0.1:$port/postgres"
      return
    fi
  done
  cat "$1/log" >&2
  return 1
}

crash() {
  [[ ! -f $1/data/postmaster.pid ]] || server pg_ctl stop --pgdata "$1/data" --mode immediate >/dev/null
}

# Its settings are the defaults, but for where it listens and connects.
pooler() {
  local as=()
  ((EUID != 0)) || as=(--user postgres)
  echo '"postgres" ""' >"$1/users"
  cat >"$1/pgbouncer.ini" <<EOF
[databases]
* = host=127.0.0.1 port=$(cat "$1/port")
[pgbouncer]
unix_socket_dir = $1
auth_type = trust
auth_file = $1/users
EOF
  exec /usr/sbin/pgbouncer --quiet "${as[@]}" "$1/pgbouncer.ini"
}

with() {
  .ci/install postgresql pgbouncer openssl
  folder=$(mktemp -d)
  trap 'crash "$folder"; rm -rf "$folder"' EXIT
  DVGATE_TEST_POSTGRES=$(start "$folder")
  export DVGATE_TEST_POSTGRES
  "$@"
}

suites() {
  cargo test --locked --test gateway -- --include-ignored --skip replicas:: --skip jobs::disk:: --skip jobs::memory:: --test-threads 4 store:: jobs:: usage::
  # Each runs up to four gateways under load against the real clock, so more at once starve each other.
  cargo test --locked --test gateway -- --ignored --test-threads 2 replicas::
}

case ${1-} in
  '') with suites ;;
  with | start | crash | pooler) "$@" ;;
  *) echo "unknown command $1; see the head of $0" >&2 && exit 2 ;;
esac
