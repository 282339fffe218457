# shellcheck shell=bash
# A real control plane on loopback, with its files in $STATE. All of it stops when the script exits.

source scripts/lib/tools.sh

# Google's libraries probe the metadata address unless this is set. Nothing listens on port 9.
export GCE_METADATA_HOST=127.0.0.1:9
unset GOOGLE_APPLICATION_CREDENTIALS
for variable in "${!TPUQ_@}"; do
  [[ $variable =~ ^TPUQ_(TOOLS|UPDATE|TEST_.*)$ ]] || unset "$variable"
done

STATE=$(mktemp -d -t tpuq.XXXXXX)
export KUBECONFIG="$STATE/kubeconfig" KUBECACHEDIR="$STATE/kube-cache"
STARTED=()

stop_all() {
  local pid
  for pid in "${STARTED[@]}"; do
    # The state is thrown away, so nothing needs a clean shutdown. Each has a process group of its own.
    kill -KILL -- "-$pid" 2>/dev/null || true
  done
  STARTED=()
  rm -rf "$STATE" 2>/dev/null || { sleep 1 && rm -rf "$STATE"; }
}
trap stop_all EXIT
trap 'exit 130' INT TERM HUP

# start NAME COMMAND...: runs COMMAND in the background, with its output in $STATE/NAME.log.
start() {
  setsid "${@:2}" </dev/null >"$STATE/$1.log" 2>&1 &
  STARTED+=("$!")
  disown
}

# await NAME COMMAND...: waits for COMMAND to succeed, or fails with the end of NAME's log.
await() {
  local deadline=$((SECONDS + 120))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { tail -n 20 "$STATE/$1.log" >&2 && die "$1 did not become ready"; }
    sleep 0.2
  done
}

# build PROFILE: builds the program, and sets $TPUQ to its path.
build() {
  command -v cargo >/dev/null || die "this needs Rust 1.95 or later: https://rustup.rs"
  cargo build --locked --profile "$1"
  TPUQ=$(realpath "${CARGO_TARGET_DIR:-target}/${1/dev/debug}/tpuq")
}

free_ports() {
  python3 -c '
import socket, sys
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(each.getsockname()[1] for each in sockets))' "$1"
}

# Starts etcd, kube-apiserver and kube-controller-manager, and installs the CRDs of $TPUQ.
start_cluster() {
  need_conda cluster
  local etcd peer api token
  read -r etcd peer api < <(free_ports 3)
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$STATE/tokens.csv"
  openssl genrsa -out "$STATE/accounts.key" 2048 2>/dev/null
  echo "http://127.0.0.1:$etcd" >"$STATE/etcd.url"

  start etcd etcd --data-dir "$STATE/etcd" --unsafe-no-fsync \
    --listen-client-urls "http://127.0.0.1:$etcd" --advertise-client-urls "http://127.0.0.1:$etcd" \
    --listen-peer-urls "http://127.0.0.1:$peer" --initial-advertise-peer-urls "http://127.0.0.1:$peer" \
    --initial-cluster "default=http://127.0.0.1:$peer"
  # The loop stands in for a kubelet, so that a test can kill the API server and see it return. It stays
  # down while kube-apiserver.hold exists.
  # shellcheck disable=SC2016
  start kube-apiserver bash -c 'while :; do "$@" & echo $! >"$0.pid"; wait; sleep 1
    while [[ -e $0.hold ]]; do sleep 0.2; done; done' "$STATE/kube-apiserver" \
    kube-apiserver --etcd-servers "http://127.0.0.1:$etcd" --cert-dir "$STATE/certs" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$api" --endpoint-reconciler-type none \
    --token-auth-file "$STATE/tokens.csv" --authorization-mode RBAC --service-cluster-ip-range 198.51.100.0/24 \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$STATE/accounts.key" --service-account-signing-key-file "$STATE/accounts.key"
  cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$api", certificate-authority: "$STATE/certs/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
current-context: local
YAML
  await kube-apiserver kubectl get --raw /readyz

  # First the CRDs: the garbage collector looks for new kinds only every 30 seconds.
  "$TPUQ" crds | kubectl apply --server-side -f - >/dev/null
  await kube-apiserver kubectl wait --for condition=Established crd --all
  start kube-controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 \
    --leader-elect=false --kube-api-qps 200 --kube-api-burst 400 \
    --controllers namespace,resourcequota,garbagecollector,serviceaccount,clusterrole-aggregation \
    --controllers deployment,replicaset,job,ttl-after-finished
  echo "${STARTED[-1]}" >"$STATE/kube-controller-manager.pid"
  await kube-controller-manager kubectl get serviceaccount default
}
