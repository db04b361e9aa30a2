#!/usr/bin/env bash
# Starts a SuperLink and two SuperNodes on loopback, runs the app on them, and stops them.
set -euo pipefail
scratch=$(mktemp -d)
export FLWR_HOME=$scratch FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
printf '[superlink.here]\naddress = "127.0.0.1:8000"\ninsecure = true\n' >"$scratch/config.toml"
trap 'kill $(jobs -p); wait; rm -rf "$scratch"' EXIT

flower-superlink --insecure --host 127.0.0.1 --disable-runtime-dependency-installation &
for _ in $(seq 120); do (: </dev/tcp/127.0.0.1/8000) 2>/dev/null && break || sleep 0.5; done
for value in 1 3; do
  FLWR_HOME=$scratch/node-$value flower-supernode --insecure --superlink 127.0.0.1:8000 \
    --host 127.0.0.1 --port $((9094 + value)) --node-config "value=$value" &
done
flwr run "$(dirname "$0")" here --stream
