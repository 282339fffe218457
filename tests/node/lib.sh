# shellcheck shell=bash
# What the scenarios share. Each is the first process of a sandbox, and its argument is the image's archive.

source scripts/lib/node.sh

OPERATOR_PODS=(--namespace tpuq-system --selector app.kubernetes.io/component=operator)
EMULATOR=/api/v1/namespaces/tpuq-system/services/tpuq-emulator:http/proxy/emulator

passed() { printf '  ok %4d s  %s\n' "$SECONDS" "$*"; }

# expect WHAT WANTED COMMAND...: COMMAND must print WANTED now.
expect() { expect_within 0 "$@"; }

# eventually WHAT WANTED COMMAND...: COMMAND must come to print WANTED.
eventually() { expect_within 120 "$@"; }

expect_within() {
  local deadline=$((SECONDS + $1)) found
  until found=$("${@:4}" 2>"$STATE/stderr") && [[ $found == "$3" ]]; do
    ((SECONDS < deadline)) || { cat "$STATE/stderr" >&2 && die "$2: expected '$3', and found '$found'"; }
    sleep 0.5
  done
}

# query FILTER ARGUMENT...: `kubectl get ARGUMENT...` through jq.
query() { kubectl get "${@:2}" --output json | jq --raw-output --compact-output "$1"; }

# emulator PATH FILTER: a page of the emulator's control interface through jq.
emulator() { kubectl get --raw "$EMULATOR/$1" | jq --raw-output --compact-output "$2"; }

# helm_tpuq install|upgrade CHART [FLAG...]
helm_tpuq() {
  helm "$1" tpuq "$2" --namespace tpuq-system --values tests/node/fixtures/values.yaml --wait --timeout 2m "${@:3}" \
    >/dev/null
}

describe_cluster() {
  kubectl get pods,jobs --all-namespaces
  kubectl get tpuq --all-namespaces
  kubectl events --all-namespaces | tail -n 40
  kubectl logs "${OPERATOR_PODS[@]}" --prefix --tail 30
  emulator changes '.[] | {time, call, id, status}'
  tail -n 10 "$STATE/kubelet.log"
}

# begin ARCHIVE: starts the node, on which tpuq's namespace and the default one admit only restricted Pods.
begin() {
  local namespace refusal
  start_node "$1"
  # The rest ends with the sandbox.
  trap '(($? == 0)) || describe_cluster >&2 || true' EXIT
  kubectl create namespace tpuq-system >/dev/null
  for namespace in tpuq-system default; do
    kubectl label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted >/dev/null
    await kube-controller-manager kubectl get serviceaccount default --namespace "$namespace"
    refusal=$(kubectl run unconfined --namespace "$namespace" --image busybox:1.37 --dry-run=server 2>&1) || true
    [[ $refusal == *'violates PodSecurity "restricted'* ]] || die "$namespace is not restricted: $refusal"
  done
  passed "the node is Ready, and refuses Pods that are not restricted"
}
