# shellcheck shell=bash
# A cluster of one real node: a control plane, containerd, the kubelet, kube-proxy and CoreDNS. It takes fixed ports
# and folders, so it runs only in the sandbox of sandbox.sh.

(($$ == 1)) || { echo "error: run this through scripts/test-node" >&2 && exit 1; }
source scripts/lib/cluster.sh

# Ranges that are reserved for documentation. The emulator's workers are in none of them, so no route leads there.
NODE_IP=192.0.2.1
SERVICE_RANGE=198.51.100.0/24
POD_RANGE=203.0.113.0/24

start_api_server() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$STATE/tokens.csv"
  openssl genrsa -out "$STATE/accounts.key" 2048 2>/dev/null
  (umask 077 && cat >"$KUBECONFIG") <<YAML
apiVersion: v1
kind: Config
clusters: [{name: node, cluster: {server: "https://$NODE_IP:6443", certificate-authority: "$STATE/certs/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: node, context: {cluster: node, user: admin}}]
current-context: node
YAML
  start etcd etcd --data-dir "$STATE/etcd" --unsafe-no-fsync
  start kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$STATE/certs" \
    --bind-address "$NODE_IP" --advertise-address "$NODE_IP" --service-cluster-ip-range "$SERVICE_RANGE" \
    --token-auth-file "$STATE/tokens.csv" --authorization-mode RBAC --kubelet-preferred-address-types InternalIP \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$STATE/accounts.key" --service-account-signing-key-file "$STATE/accounts.key"
}

start_controllers() {
  local common=(--kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false)
  start kube-scheduler kube-scheduler "${common[@]}"
  start kube-controller-manager kube-controller-manager "${common[@]}" --kube-api-qps 200 --kube-api-burst 400 \
    --root-ca-file "$STATE/certs/apiserver.crt" --service-account-private-key-file "$STATE/accounts.key" \
    --flex-volume-plugin-dir "$STATE/volume-plugins"
}

start_containerd() {
  mkdir "$STATE/cni"
  # Pods get no default route.
  cat >"$STATE/cni/pods.conflist" <<JSON
{
  "cniVersion": "0.4.0",
  "name": "pods",
  "plugins": [{
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "$POD_RANGE", "routes": [{"dst": "$NODE_IP/32"}, {"dst": "$SERVICE_RANGE"}]}
  }]
}
JSON
  cat >"$STATE/containerd.toml" <<TOML
version = 2
# The first would load a kernel module, and the second write to /opt.
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:local"
# It would load a profile into the machine's kernel.
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
containerd = {snapshotter = "native"}
cni = {bin_dir = "$TPUQ_TOOLS/node-debian/usr/lib/cni", conf_dir = "$STATE/cni"}
TOML
  start containerd containerd --config "$STATE/containerd.toml"
  await containerd ctr version
}

# import_images ARCHIVE: the archive of scripts/image as localhost/tpuq:local, and the examples' busybox.
import_images() {
  local import=(ctr --namespace k8s.io images import --snapshotter native)
  # containerd expands a short tag in this kind of archive just as it does in a Pod.
  python3 scripts/lib/busybox_image.py "$(command -v busybox)" "$STATE/busybox.tar" busybox:1.37 localhost/pause:local
  "${import[@]}" "$STATE/busybox.tar" >/dev/null
  "${import[@]}" --base-name localhost/tpuq --index-name localhost/tpuq:local "$1" >/dev/null
}

start_kubelet() {
  cat >"$STATE/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the sandbox can reach it.
address: $NODE_IP
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: $STATE/volume-plugins
# The machine's memory, swap and disk are not its to manage.
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {}
failSwapOn: false
localStorageCapacityIsolation: false
oomScoreAdj: 0
YAML
  start kubelet kubelet --config "$STATE/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP"
}

start_kube_proxy() {
  cat >"$STATE/kube-proxy.yaml" <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
clientConnection: {kubeconfig: "$KUBECONFIG"}
# Zero leaves the kernel's settings as they are.
conntrack: {maxPerCore: 0, tcpCloseWaitTimeout: 0s, tcpEstablishedTimeout: 0s}
oomScoreAdj: 0
YAML
  start kube-proxy kube-proxy --config "$STATE/kube-proxy.yaml"
}

start_dns() {
  cat >"$STATE/Corefile" <<COREFILE
cluster.local {
  bind $NODE_IP
  kubernetes {
    kubeconfig $KUBECONFIG node
  }
}
COREFILE
  start coredns coredns -conf "$STATE/Corefile"
}

# start_node ARCHIVE
start_node() {
  ip address add "$NODE_IP/32" dev lo
  start_api_server
  start_containerd
  import_images "$1"
  await kube-apiserver kubectl get --raw /readyz
  start_controllers
  start_kubelet
  start_dns
  await kubelet kubectl wait --for condition=Ready node/node --timeout 5s
  start_kube_proxy
  await kube-proxy nft list table ip kube-proxy
  await coredns busybox nslookup -type=a kubernetes.default.svc.cluster.local "$NODE_IP"
  await kube-controller-manager kubectl get serviceaccount default
}
