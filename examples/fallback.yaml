# Four spot slices for three days each. One that waits two hours is also asked for at the on-demand price.
# If that wins, spot is asked for again an hour later, and takes over when it comes.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: fallback
spec:
  replicas: 4
  wait: {timeout: 2h, onTimeout: FallBackToOnDemand, returnAfter: 1h}
  maxActiveDuration: 3d
  requeue: {unhealthyAfter: 20m}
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
