# A standing cluster of 1 to 20 workers. docs/cluster.md has the steps.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dpatch
spec:
  worker:
    replicas: 1
    spec:
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      automountServiceAccountToken: false
      volumes:
        - &tls {name: tls, secret: {secretName: dpatch-tls, defaultMode: 288}}  # 0440
        - {name: data, persistentVolumeClaim: {claimName: dpatch-data}}
      containers:
        - name: worker
          image: registry.example.com/dpatch:0.3.0
          command: [dask, worker, "tls://dpatch-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1",
                    --memory-limit, 4GiB, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - &tls-mount {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
  scheduler:
    spec:
      securityContext: *user
      automountServiceAccountToken: false
      volumes: [*tls]
      containers:
        - name: scheduler
          image: registry.example.com/dpatch:0.3.0
          command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786",
                    --dashboard-address, "0.0.0.0:8787"]
          env:
            # The operator has no certificate, so it scales the cluster through the HTTP API.
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: "['distributed.http.scheduler.api', 'distributed.http.health', 'distributed.http.statics']"
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          volumeMounts: [*tls-mount]
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dpatch, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: dpatch
spec:
  cluster: dpatch
  minimum: 1
  maximum: 20
---
# The HTTP port has no login, so only the operator may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dpatch-scheduler
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dpatch, dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8786}]
    - ports: [{port: 8787}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
