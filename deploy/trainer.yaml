apiVersion: batch/v1
kind: Job
metadata:
  name: actline-trainer
spec:
  backoffLimit: 6
  template:
    metadata:
      labels:
        app.kubernetes.io/name: actline
        app.kubernetes.io/component: trainer
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: trainer
          image: actline-trainer
          args:
            - train
            - Pendulum-v1
            - --algo=td3
            - --steps=15000
            - --out=/data/pendulum
            - --resume-or-start
            - --push=http://actline-admin:8000
          env:
            - name: ACTLINE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: actline, key: ACTLINE_ADMIN_TOKEN }
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: runs, mountPath: /data }
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: actline-runs }
---
# Checkpoints outlive the pod, so an evicted trainer resumes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: actline-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
