apiVersion: apps/v1
kind: Deployment
metadata:
  name: newkind-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: newkind-serve}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # needs no spare GPU
  template:
    metadata:
      labels: {app.kubernetes.io/name: newkind-serve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "3000"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set NEWKIND_* variables
      terminationGracePeriodSeconds: 50 # preStop, then 30 s for requests in progress
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: newkind-serve
          args: [/data/live, --device, cuda]
          env:
            - name: NEWKIND_TOKEN
              valueFrom:
                secretKeyRef: {name: newkind, key: token} # no pod starts without it
          ports:
            - {name: http, containerPort: 3000}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 8 # leaves time to replace a worker
          lifecycle:
            preStop: # lets the Service forget this pod before it stops listening
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: newkind-data, readOnly: true}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: newkind-serve
spec:
  selector: {app.kubernetes.io/name: newkind-serve}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: newkind-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: newkind-serve}
