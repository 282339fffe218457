# shellcheck shell=bash
# The chart installs, doctor passes in its Pod, and a Pod can resolve the workers' names.
set -euo pipefail
source tests/node/lib.sh

# address_of HOST: looks it up from a Pod. Nothing connects to the answer.
address_of() {
  kubectl exec resolver -- nslookup -type=a "$1.tpu.default.svc.cluster.local" | sed -n '/^Name:/,$s/^Address: *//p'
}

is_unknown() {
  { kubectl exec resolver -- nslookup -type=a "$1.tpu.default.svc.cluster.local" || true; } | grep -o NXDOMAIN
}

begin "$1"
kubectl apply -f tests/node/fixtures/resolver.yaml >/dev/null
helm_tpuq install charts/tpuq
expect "ready replicas" '{"tpuq":2,"tpuq-emulator":1}' \
  query '.items | map({(.metadata.name): .status.readyReplicas}) | add' deployments --namespace tpuq-system
passed "helm install --wait ends with every Pod ready"

kubectl apply -f tests/node/fixtures/published.yaml >/dev/null
kubectl wait --for condition=Ready queuedresourceset/published pod/resolver --timeout 2m >/dev/null
passed "a set becomes Ready"

findings=$(kubectl exec --namespace tpuq-system deploy/tpuq -- /tpuq doctor --project demo-project --zone us-east5-b \
  --tpu-endpoint http://tpuq-emulator:8470 --no-credentials) || die "doctor failed: $findings"
for check in cluster objects "API access" permissions; do
  grep -q "^ok  *$check " <<<"$findings" || die "doctor did not pass the check '$check': $findings"
done
# The operator may not read CRDs, so it can only see that they are served.
expect "the CRDs that doctor finds" 5 grep -c -E '^skipped +CRD .* is installed' <<<"$findings"
passed "doctor passes in the operator's Pod"

kubectl wait --for create configmap/tpu --timeout 1m >/dev/null
mapfile -t addresses < <(query '.data.TPU_WORKER_IPS | split(",")[]' configmap tpu)
((${#addresses[@]} == 4)) || die "a v6e-16 has four workers, and the ConfigMap has: ${addresses[*]}"
for worker in "${!addresses[@]}"; do
  eventually "the address of worker $worker" "${addresses[worker]}" address_of "r0-s0-w$worker"
done
passed "each worker's name resolves to its address"

kubectl delete -f tests/node/fixtures/published.yaml --timeout 1m >/dev/null
eventually "a worker's name after the deletion" NXDOMAIN is_unknown r0-s0-w0
eventually "requests after the deletion" 0 emulator requests length
expect "container restarts" 0 query '[.items[].status.containerStatuses[].restartCount] | add' pods --namespace tpuq-system
passed "the names and the TPU go with the set"
