#!/usr/bin/env bash
# Start or stop a cluster on hosts that you reach by SSH. It outlives this script and your login.
#
# Every host must see this Python environment, the folder of $DASK_CONFIG and your data under the same
# paths. Name each host as the others reach it: Dask listens on that address alone.
# Logs go beside $DASK_CONFIG. Optional: PORT, DASHBOARD_PORT, WORKERS (on each host; by default one for
# each core), and SSH (the command, with its options).
set -euo pipefail

if [ $# -lt 2 ] || { [ "$1" != stop ] && { [ "$1" != start ] || [ $# -lt 3 ]; }; }; then
    echo "usage: $0 start SCHEDULER_HOST WORKER_HOST... | stop SCHEDULER_HOST" >&2
    exit 2
fi
if [ ! -f "${DASK_CONFIG:-}" ]; then
    echo "DASK_CONFIG names no file; run make-tls.sh, and export what it prints" >&2
    exit 1
fi
action=$1 scheduler=$2 port=${PORT:-8786}
address=tls://$scheduler:$port
settings=$(realpath "$DASK_CONFIG")
shift 2

launch() { # HOST ROLE ARGUMENT...
    local command log
    command=$(printf '%q ' env "DASK_CONFIG=$settings" "$(command -v dask)" "${@:2}")
    log=$(printf %q "$(dirname "$settings")/$2-$1.log")
    ${SSH:-ssh} "$1" "nohup $command >>$log 2>&1 </dev/null &"
}

on_cluster() { # PYTHON
    python -c "import sys, distributed; client = distributed.Client(sys.argv[1], timeout=60); $1" "$address"
}

if [ "$action" = stop ]; then
    on_cluster "client.shutdown()"
    exit
fi

launch "$scheduler" scheduler --protocol tls --host "$scheduler" --port "$port" \
    --dashboard-address "127.0.0.1:${DASHBOARD_PORT:-8787}"
for host in "$@"; do
    cores=${WORKERS:-$(${SSH:-ssh} "$host" nproc)}
    launch "$host" worker "$address" --host "$host" --nworkers "$cores" --nthreads 1 --death-timeout 120 \
        --dashboard-address 127.0.0.1:0
done
on_cluster "client.wait_for_workers(1, timeout=120); client.close()"
echo "$address"
