#!/usr/bin/env bash
# Make a cluster's certificate, its key, and the Dask settings that use them.
# Whoever can read the key can run code on the cluster.
set -euo pipefail

if [ $# -ne 1 ]; then
    echo "usage: $0 FOLDER" >&2
    exit 2
fi
if [ -e "$1/key.pem" ]; then
    echo "$1 holds a key already, which a cluster may be using; delete it, or choose another folder" >&2
    exit 1
fi

umask 077
mkdir -p "$1"
folder=$(cd "$1" && pwd)
if ! said=$(openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=dpatch \
    -keyout "$folder/key.pem" -out "$folder/cert.pem" 2>&1); then
    echo "$said" >&2
    exit 1
fi
settings=$(grep -v '^#' "$(dirname "$0")/dask.yaml")
printf '%s\n' "${settings//\/tls\//"$folder"/}" >"$folder/dask.yaml"
printf 'export DASK_CONFIG=%q\n' "$folder/dask.yaml"
