# One fit, on a cluster that lasts as long as it does. docs/cluster.md has the steps.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dpatch-fit
spec:
  job:
    spec:
      # The operator frees the cluster when this pod has ended, and a pod that restarts never fails.
      restartPolicy: Never
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      automountServiceAccountToken: false
      volumes: &volumes
        - &tls {name: tls, secret: {secretName: dpatch-tls, defaultMode: 288}}  # 0440
        - {name: data, persistentVolumeClaim: {claimName: dpatch-data}}
      initContainers:
        - name: wait-for-scheduler
          image: registry.example.com/dpatch:0.3.0
          command: [python, -c, "import sys, distributed; distributed.Client(sys.argv[1], timeout=600).close()",
                    "tls://dpatch-fit-scheduler:8786"]
          volumeMounts:
            - &tls-mount {name: tls, mountPath: /tls, readOnly: true}
      containers:
        - name: fit
          image: registry.example.com/dpatch:0.3.0
          command: [dpatch, fit, /data/train, /data/model.zarr, --scheduler, "tls://dpatch-fit-scheduler:8786",
                    --wait, "600"]
          volumeMounts: &mounts
            - *tls-mount
            - {name: data, mountPath: /data}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          securityContext: *user
          automountServiceAccountToken: false
          volumes: *volumes
          containers:
            - name: worker
              image: registry.example.com/dpatch:0.3.0
              command: [dask, worker, "tls://dpatch-fit-scheduler:8786", --name, $(DASK_WORKER_NAME),
                        --nthreads, "1", --memory-limit, 4GiB, --dashboard-address, "127.0.0.1:0"]
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
              volumeMounts: *mounts
      scheduler:
        spec:
          securityContext: *user
          automountServiceAccountToken: false
          volumes: [*tls]
          containers:
            - name: scheduler
              image: registry.example.com/dpatch:0.3.0
              command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786",
                        --dashboard-address, "127.0.0.1:8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              volumeMounts: [*tls-mount]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: dpatch-fit, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
