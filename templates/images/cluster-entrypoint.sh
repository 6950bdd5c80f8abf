#!/bin/sh
# Runs a whole cluster on every interface of its container. The arguments go to `kwokctl create cluster`.
set -eu

# In this image the variable names the plain-HTTP port, as it does in upstream's.
port="${KWOK_KUBE_APISERVER_PORT:-8080}"
unset KWOK_KUBE_APISERVER_PORT

trap 'for name in $(kwokctl get clusters); do kwokctl stop cluster --name "$name"; done; exit 0' INT TERM
kwokctl create cluster --bind-address 0.0.0.0 --kube-apiserver-insecure-port "$port" "$@"
echo "The API is on port $port, in plain HTTP and without credentials." >&2

# A shell runs its traps during `wait`, but not during a command in the foreground.
while :; do
  sleep 86400 &
  wait $!
done
