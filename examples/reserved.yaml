# A slice from any of the project's reservations, asked for by its topology.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResource
metadata:
  name: reserved
spec:
  zone: us-east5-a
  reservationName: projects/demo-project/locations/us-east5-a/reservations/-
  tpu:
    nodeSpec:
      - node:
          acceleratorConfig: {type: V5P, topology: 2x2x4}
          runtimeVersion: v2-alpha-tpuv5
          networkConfig: {enableExternalIps: true}
