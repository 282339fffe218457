# Six runs of one script on two TPUs, which each take one run after another.
# The script stands in for training, and the highest rate makes it fail.
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata:
  name: matrix
spec:
  matrix:
    LR: ["1e-4", "1e-3", "1e-1"]
    SEED: ["0", "1"]
  parallelism: 2
  maxFailures: 3
  pool:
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
      run:
        script: |
          echo "$TPUQ_RUN trains with the learning rate $LR and the seed $SEED"
          sleep 1
          if [[ $LR == 1e-1 ]]; then
            echo "the loss is NaN" >&2
            exit 3
          fi
          echo "{\"loss\": 0.3$TPUQ_REPLICA}" >"$TPUQ_RESULT"
