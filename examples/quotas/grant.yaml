# A research grant of 64 spot v6e chips in each of two zones, and a sweep that fills both.
# Nothing may be bought at the on-demand price.
apiVersion: tpuq.dev/v1alpha1
kind: ChipQuota
metadata: {name: grant-v6e-europe}
spec:
  chips: 64
  match: {zones: [europe-west4-a], families: [v6e], tiers: [Spot]}
---
apiVersion: tpuq.dev/v1alpha1
kind: ChipQuota
metadata: {name: grant-v6e-us}
spec:
  chips: 64
  match: {zones: [us-east1-d], families: [v6e], tiers: [Spot]}
---
apiVersion: tpuq.dev/v1alpha1
kind: ChipQuota
metadata: {name: never-on-demand}
spec:
  chips: 0
  match: {tiers: [OnDemand]}
---
apiVersion: tpuq.dev/v1alpha1
kind: QueuedResourceSet
metadata: {name: seeds}
spec:
  parameters: [{SEED: "1"}, {SEED: "2"}, {SEED: "3"}, {SEED: "4"}, {SEED: "5"}, {SEED: "6"}]
  placements: [{zone: europe-west4-a}, {zone: us-east1-d}]
  stagger: 30m
  maxActiveDuration: 1h
  template:
    spec:
      spot: {}
      tpu: {nodeSpec: [{node: {acceleratorType: v6e-32, runtimeVersion: v2-alpha-tpuv6e}}]}
      run:
        script: echo "training with the seed $SEED"
