# Three teams share 256 v6e chips. While all three wait, speech gets twice the share of each other team.
# Chips that one team leaves are free for the others, but the students never hold more than 32.
apiVersion: tpuq.dev/v1alpha1
kind: ChipQuota
metadata: {name: lab-v6e}
spec:
  chips: 256
  match: {namespaces: [speech, vision, students], families: [v6e]}
  weights: {speech: 2}
---
apiVersion: tpuq.dev/v1alpha1
kind: ChipQuota
metadata: {name: students}
spec:
  chips: 32
  match: {namespaces: [students]}
