#!/usr/bin/env bash
# Fit and predict with client, scheduler and two workers on hosts of their own, which share only an S3
# server, and compare with a run in one process. The hosts are network namespaces with no way out, each
# with a private working folder. Needs root, iproute2 and dpatch's extra dev.
set -euo pipefail

work=$(mktemp -d)
tag=dpatch-$$
hosts=(s3 scheduler worker-1 worker-2 client) # at 10.77.0.1 to 10.77.0.5

clean_up() {
    for host in "${hosts[@]}"; do
        ip netns pids "$tag-$host" | xargs -r kill -9 || true
        ip netns delete "$tag-$host" || true
    done
    rm -rf "$work"
}
trap clean_up EXIT

on() { # HOST COMMAND...
    ip netns exec "$tag-$1" env "TMPDIR=$work/private" \
        sh -c 'mount -t tmpfs private "$TMPDIR" && cd "$TMPDIR" && exec "$@"' sh "${@:2}"
}

mkdir "$work/private"
number=0
for host in "${hosts[@]}"; do
    number=$((number + 1))
    ip netns add "$tag-$host"
    if [ "$host" = s3 ]; then
        ip -n "$tag-s3" link add eth0 type bridge
    else
        ip -n "$tag-$host" link add eth0 type veth peer name "$host" netns "$tag-s3"
        ip -n "$tag-s3" link set "$host" master eth0 up
    fi
    ip -n "$tag-$host" address add "10.77.0.$number/24" dev eth0
    ip -n "$tag-$host" link set eth0 up
    ip -n "$tag-$host" link set lo up
done

eval "$("$(dirname "$0")/make-tls.sh" "$work/tls")"
export AWS_ENDPOINT_URL=http://10.77.0.1:9000 AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing
export AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true no_proxy=10.77.0.1
scheduler=tls://10.77.0.2:8786

on s3 moto_server --host 10.77.0.1 --port 9000 >"$work/s3.log" 2>&1 &
on scheduler dask scheduler --host "$scheduler" --dashboard-address 127.0.0.1:0 >"$work/scheduler.log" 2>&1 &
for host in worker-1 worker-2; do
    on "$host" dask worker "$scheduler" --nthreads 1 --dashboard-address 127.0.0.1:0 >"$work/$host.log" 2>&1 &
done
disown -a

on client python - "$scheduler" <<'PYTHON'
import io, sys
import distributed, s3fs
from PIL import Image
from sklearn.datasets import load_digits

with distributed.Client(sys.argv[1], timeout=120) as client:
    client.wait_for_workers(2, timeout=120)
    print("Workers:", *client.nthreads())
s3, digits = s3fs.S3FileSystem(), load_digits()
s3.mkdir("digits")
for number in range(250):
    Image.fromarray((digits.images[number] * 15).astype("uint8")).save(file := io.BytesIO(), "png")
    s3.pipe_file(f"digits/{'train' if number < 200 else 'test'}/{digits.target[number]}/{number}.png", file.getvalue())
PYTHON

recipe=(--preset koelsch2004 --size 16 --distance euclidean --index scan --shard-size 1000)
on client dpatch fit s3://digits/train s3://digits/model "${recipe[@]}" --scheduler "$scheduler" --detach
while state=$(on client dpatch status s3://digits/model); [[ $state =~ running|waiting ]]; do
    echo "$state"
    sleep 3
done
echo "$state"
on client dpatch predict s3://digits/model s3://digits/test --scheduler "$scheduler" >"$work/cluster.csv"
on client sh -c 'dpatch fit s3://digits/train model "$@" >&2 && dpatch predict model s3://digits/test' \
    sh "${recipe[@]}" >"$work/alone.csv" 2>"$work/alone.log"
cmp "$work/cluster.csv" "$work/alone.csv"
echo "The cluster and one process agree on all $(($(wc -l <"$work/cluster.csv") - 1)) predictions."

if on client dpatch fit s3://digits/train model "${recipe[@]}" --scheduler "$scheduler"; then
    echo "A folder that only the client sees was accepted." >&2
    exit 1
fi
echo "A folder that only the client sees is refused."
