# A job that starts again after a preemption, and gives its TPU back when its script ends.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: run-once
spec:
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
      run:
        script: |
          echo "your training goes here, on worker $TPUQ_WORKER"
