apiVersion: apps/v1
kind: Deployment
metadata:
  name: actline
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: &server
      app.kubernetes.io/name: actline
      app.kubernetes.io/component: server
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 25%
  template:
    metadata:
      labels: *server
    spec:
      # Otherwise a Service named actline sets ACTLINE_PORT=tcp://..., which is one of our settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *server
      containers:
        - name: server
          image: actline-server
          # Keep serving after SIGTERM until every node has taken this pod out of the Service.
          args: [serve, --drain-seconds=10]
          envFrom:
            - secretRef:
                name: actline
          ports:
            - name: http
              containerPort: 8000
          resources:
            # No CPU limit: throttling pauses the process for longer than a control period.
            requests:
              cpu: "1"
              memory: 512Mi
            limits:
              memory: 4Gi
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
---
# For robots: only replicas that hold a policy.
apiVersion: v1
kind: Service
metadata:
  name: actline
spec:
  selector:
    app.kubernetes.io/name: actline
    app.kubernetes.io/component: server
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# For pushes. No replica is ready before the first push, so this one includes the unready.
apiVersion: v1
kind: Service
metadata:
  name: actline-admin
spec:
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: actline
    app.kubernetes.io/component: server
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: actline
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: actline }
  minReplicas: 3
  maxReplicas: 30
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
  behavior:
    # Each replica that goes makes its robots reconnect.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: actline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: actline
      app.kubernetes.io/component: server
