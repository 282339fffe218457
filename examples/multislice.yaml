# Four slices that start together. Each VM takes an external address, of which a new project has about 8 in a region.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResource
metadata:
  name: multislice
spec:
  zone: us-east5-b
  spot: {}
  tpu:
    nodeSpec:
      - multisliceParams: {nodeCount: 4}
        node:
          acceleratorType: v6e-8
          runtimeVersion: v2-alpha-tpuv6e
          networkConfig: {enableExternalIps: true}
