# Three runs of one script, two at a time, each on a fresh TPU.
# The script stands in for training, and the highest rate makes it fail.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: sweep
spec:
  parameters:
    - {LR: "1e-4"}
    - {LR: "1e-3"}
    - {LR: "1e-1"}
  parallelism: 2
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
          echo "$TPUQ_RUN trains with the learning rate $LR"
          for step in 1 2 3 4 5; do
            sleep 1
            echo "step $step"
          done
          if [[ $LR == 1e-1 ]]; then
            echo "the loss is NaN" >&2
            exit 3
          fi
