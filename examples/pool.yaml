# Three Runs that take turns on one TPU. It is given back ten minutes after the last. The scripts stand in for real work.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: lab
spec:
  replicas: 1
  pool:
    idleTimeout: 10m
    setup: echo "install your packages here"
  template:
    spec:
      zone: us-east5-b
      spot: {}
      tpu:
        nodeSpec:
          - node:
              acceleratorType: v6e-8
              runtimeVersion: v2-alpha-tpuv6e
              networkConfig: {enableExternalIps: true}
---
apiVersion: tpuq.dev/v1alpha1
kind: Run
metadata:
  name: prepare
spec:
  pool: lab
  priority: 2
  script: echo "$TPUQ_RUN runs on a $TPUQ_ACCELERATOR in $TPUQ_ZONE"
---
apiVersion: tpuq.dev/v1alpha1
kind: Run
metadata:
  name: train
spec:
  pool: lab
  priority: 1
  stallTimeout: 20m
  script: |
    echo "attempt $TPUQ_ATTEMPT resumes from gs://my-bucket/$TPUQ_RUN"
    for step in {1..10}; do
      sleep 1
      echo "step $step"
    done
    echo '{"loss": 0.31}' >"$TPUQ_RESULT"
---
apiVersion: tpuq.dev/v1alpha1
kind: Run
metadata:
  name: validate
spec:
  pool: lab
  timeout: 1h
  script: |
    echo '{"accuracy": 0.92}' >"$TPUQ_RESULT"
