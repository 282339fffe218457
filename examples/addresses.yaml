# Publishes a TPU's addresses, here to a Job that prints them. The ConfigMap exists only while the set is Ready.
# The TPU does not go when that Job ends, hence maxActiveDuration. To tie a TPU to a Job, see jobs/job.yaml.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: addresses
spec:
  maxActiveDuration: 15m
  publish:
    configMap: {name: tpu}
    service: {name: tpu, ports: [{name: ssh, port: 22}]}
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
  name: use-tpu
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: launcher
          image: busybox:1.37
          command: [sh, -c, 'echo "$TPU_NAME in $TPU_ZONE has the workers $TPU_WORKER_IPS"']
          envFrom:
            - configMapRef: {name: tpu}
