# An on-demand slice, given back after eight hours. It waits in the queue for six at most.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResource
metadata:
  name: on-demand
spec:
  zone: us-east5-b
  provisioningModel: STANDARD
  queueingPolicy: {validUntilDuration: 6h}
  maxActiveDuration: 8h
  tpu:
    nodeSpec:
      - node:
          acceleratorType: v6e-4
          runtimeVersion: v2-alpha-tpuv6e
          networkConfig: {enableExternalIps: true}
