apiVersion: batch/v1
kind: Job
metadata:
  name: newkind-train
spec:
  completionMode: Indexed
  completions: 2 # the number of nodes: here, in parallelism and in NODES
  parallelism: 2
  backoffLimit: 20 # each new pod goes on from the last checkpoint
  podFailurePolicy:
    rules:
      - action: Ignore # pre-empted or drained
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore # saved and stopped, because this or another node was told to
        onExitCodes: {containerName: train, operator: In, values: [143]}
      - action: FailJob # a mistake in the config or the data, which the log names
        onExitCodes: {containerName: train, operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: newkind-train}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9400"} # node 0 answers
    spec:
      subdomain: newkind-train
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: newkind-train
          command: [bash, /opt/deploy/node.sh]
          args:
            - --config=/opt/deploy/imagenet100.json
            - --set=data.shards=/data/shards/imagenet100
            - --set=output=/data/runs/imagenet100
            - --set=train.metrics_host=0.0.0.0
            - --set=train.metrics_port=9400
          env:
            - {name: NODES, value: "2"}
            - {name: GPUS_PER_NODE, value: "8"}
            - {name: MASTER_ADDR, value: newkind-train-0.newkind-train}
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: NEWKIND_CACHE, value: /cache}
            - {name: HF_HOME, value: /data/huggingface}
          ports:
            - {name: metrics, containerPort: 9400}
          resources:
            requests: {cpu: "64", memory: 256Gi}
            limits: {memory: 256Gi, nvidia.com/gpu: 8}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: cache, mountPath: /cache}
            - {name: shared-memory, mountPath: /dev/shm} # for NCCL and the loaders
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: newkind-data} # ReadWriteMany
        - name: cache
          emptyDir: {}
        - name: shared-memory
          emptyDir: {medium: Memory}
---
# Gives node 0 the name in MASTER_ADDR.
apiVersion: v1
kind: Service
metadata:
  name: newkind-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: newkind-train}
---
# The ranks trust whoever connects to them, so only the job's own pods may. This needs a network
# plugin that enforces policies, such as Calico or Cilium.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: newkind-train
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: newkind-train}
  policyTypes: [Ingress]
  ingress:
    - from: # on any port, since NCCL chooses its own
        - podSelector:
            matchLabels: {app.kubernetes.io/name: newkind-train}
    - from: # Prometheus, in whichever namespace it runs
        - namespaceSelector: {}
      ports:
        - {protocol: TCP, port: 9400}
