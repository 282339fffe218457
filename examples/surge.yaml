# Two spot slices. After an edit of the template, each keeps serving until its replacement is Ready.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: surge
spec:
  replicas: 2
  updateStrategy: {type: Surge}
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
