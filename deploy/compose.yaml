# A cluster in containers on one machine. docs/cluster.md has the steps.
name: dpatch

x-common: &common
  image: dpatch
  pull_policy: never
  init: true
  user: "${DPATCH_USER:?set it to your user and group ids, as UID:GID}"
  volumes:
    - ./tls:/tls:ro
    - "${DPATCH_DATA:?set it to the folder of your images and models}:/data"

services:
  scheduler:
    <<: *common
    command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
    ports:
      - 127.0.0.1:8787:8787  # The dashboard has no login.
    restart: unless-stopped

  worker:
    <<: *common
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 4GB, --dashboard-address, "127.0.0.1:0"]
    depends_on: [scheduler]
    deploy:
      replicas: 2
    restart: unless-stopped

  dpatch:
    <<: *common
    profiles: [client]
    entrypoint: [dpatch]
    command: [fit, /data/train, /data/model.zarr, --scheduler, "tls://scheduler:8786", --detach]
    depends_on: [worker]
