# Dask's settings for every recipe: scheduler, workers and clients accept only the cluster's certificate.
# The image reads this file as it is. make-tls.sh writes a copy that names its own folder in place of /tls.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "/tls/cert.pem"
      scheduler: {cert: "/tls/cert.pem", key: "/tls/key.pem"}
      worker: {cert: "/tls/cert.pem", key: "/tls/key.pem"}
      client: {cert: "/tls/cert.pem", key: "/tls/key.pem"}
  scheduler:
    # A detached job is one long task, which may see many workers die under it.
    allowed-failures: 10
    # The dashboard has no login. So it gets no route that leads on to another port, and neither the pages
    # of logs and tasks nor the list of exceptions, which name files and labels.
    http:
      routes:
        - distributed.http.scheduler.prometheus
        - distributed.http.scheduler.json
        - distributed.http.health
        - distributed.http.statics
  # By default each connection keeps its last 1,000 messages, with the tasks in them.
  admin: {low-level-log-length: 10}
  diagnostics:
    erred-tasks: {max-history: 0}
  nanny:
    pre-spawn-environ:
      # By default Dask returns every array to the system, and paying for fresh pages is slow.
      MALLOC_TRIM_THRESHOLD_: 67108864
      MALLOC_MMAP_THRESHOLD_: 8388608
