# The folder that all pods share as /data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dpatch-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
