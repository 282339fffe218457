# A slice for a class: it starts between 07:00 and 09:00, and is given back at 20:00.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResource
metadata:
  name: time-window
spec:
  zone: us-east5-b
  provisioningModel: STANDARD
  queueingPolicy:
    validInterval: {startTime: "2099-05-02T07:00:00Z", endTime: "2099-05-02T09:00:00Z"}
  activeUntil: "2099-05-02T20:00:00Z"
  tpu:
    nodeSpec:
      - node:
          acceleratorType: v6e-4
          runtimeVersion: v2-alpha-tpuv6e
          networkConfig: {enableExternalIps: true}
