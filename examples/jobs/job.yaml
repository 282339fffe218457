# A Job that has a TPU for as long as it runs. The operator needs --jobs (jobs.enabled in the chart).
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSetTemplate
metadata:
  name: v6e-16
spec:
  maxActiveDuration: 1d
  template:
    spec:
      zone: us-east5-b
      spot: {}
      tpu:
        nodeSpec:
          - node:
              acceleratorType: v6e-16
              runtimeVersion: v2-alpha-tpuv6e
              networkConfig: {enableExternalIps: true}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  # Without it, the Job waits for ever once its set has stopped.
  activeDeadlineSeconds: 259200
  backoffLimit: 1
  # An eviction after a preemption spends no retry.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels: {tpuq.dev/template: v6e-16}
    spec:
      schedulingGates: [{name: tpuq.dev/tpu}]
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: busybox:1.37
          command: [sh, -c, 'trap "exit 143" TERM; echo "driving $TPU_NAME at $TPU_WORKER_IPS"; sleep 15 & wait']
          env:
            - name: TPU_NAME
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['tpuq.dev/tpu-name']"}}
            - name: TPU_WORKER_IPS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['tpuq.dev/worker-ips']"}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
