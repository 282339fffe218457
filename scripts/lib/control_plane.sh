# shellcheck shell=bash
# What the throwaway control plane and that of scripts/serve have in common. The caller sets $STATE and $KUBECONFIG, and
# defines `start NAME COMMAND...`, which puts the output in $STATE/NAME.log.

source scripts/lib/tools.sh

# await NAME COMMAND...: waits for COMMAND to succeed, or fails with the end of NAME's log.
await() {
  local deadline=$((SECONDS + 120))
  # The subshell keeps the redirection from hiding the output of a trap that runs meanwhile.
  until ("${@:2}") >/dev/null 2>&1; do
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

make_admin_token_and_account_key() {
  echo "$(openssl rand -hex 16),admin,admin,system:masters" >"$STATE/tokens.csv"
  openssl genrsa -out "$STATE/accounts.key" 2048 2>/dev/null
}

# write_kubeconfig PORT AUTHORITY: the second is the YAML entry that names the server's certificate.
write_kubeconfig() {
  cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$1", $2}}]
users: [{name: admin, user: {token: "$(cut -d , -f 1 "$STATE/tokens.csv")"}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
current-context: local
YAML
}

# set_api_server_command PORT ETCD_URL: sets $API_SERVER, which lacks only the flags for a certificate.
set_api_server_command() {
  # shellcheck disable=SC2034
  API_SERVER=(kube-apiserver --etcd-servers "$2"
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$1" --endpoint-reconciler-type none
    --token-auth-file "$STATE/tokens.csv" --authorization-mode RBAC --service-cluster-ip-range 198.51.100.0/24
    --enable-admission-plugins OwnerReferencesPermissionEnforcement
    --service-account-issuer https://kubernetes.default.svc
    --service-account-key-file "$STATE/accounts.key" --service-account-signing-key-file "$STATE/accounts.key")
}

# Installs or upgrades the CRDs of $TPUQ, and starts kube-controller-manager.
start_controller_manager() {
  # First the CRDs: the garbage collector looks for new kinds only every 30 seconds.
  "$TPUQ" crds | kubectl apply --server-side --force-conflicts -f - >/dev/null
  await kube-apiserver kubectl wait --for condition=Established crd --all
  start kube-controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 \
    --leader-elect=false --kube-api-qps 200 --kube-api-burst 400 \
    --controllers namespace,resourcequota,garbagecollector,serviceaccount,clusterrole-aggregation \
    --controllers deployment,replicaset,job,ttl-after-finished
  await kube-controller-manager kubectl get serviceaccount default
}
