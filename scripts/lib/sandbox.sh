# shellcheck shell=bash
# Namespaces in which a node can run without touching the machine. They have no route out, and all that is in them
# ends with their first process.

source scripts/lib/tools.sh
source scripts/lib/cgroups.sh

NAMESPACES=(--net --mount --pid --uts --ipc --fork --kill-child --mount-proc)
# The kubelet and containerd have paths below these built in, so the sandbox has empty ones in memory.
SCRATCH_FOLDERS=(/run /var/lib /var/log)

require_sandbox() {
  local program folder
  ((EUID == 0)) || die "run this as root, which a kubelet needs"
  for program in unshare setpriv findmnt; do
    command -v "$program" >/dev/null || die "$program is missing (Debian: apt install util-linux)"
  done
  unshare "${NAMESPACES[@]}" --cgroup true || die "root may not make namespaces here; a container must be privileged"
  require_cgroups
  for folder in "${SCRATCH_FOLDERS[@]}"; do
    [[ $(pwd -P) != "$folder"/* && $TPUQ_TOOLS != "$folder"/* ]] ||
      die "the node hides $folder, so the checkout and TPUQ_TOOLS must be elsewhere"
  done
}

# sandboxed COMMAND...: runs COMMAND in a new sandbox, with no variable of ours but the paths of the tools.
sandboxed() {
  local status=0
  # In the background, since a shell runs no trap while it waits for a command in the foreground.
  # shellcheck disable=SC2016
  env -i "PATH=$PATH" "LD_LIBRARY_PATH=$DEBIAN_LIBRARIES" "TPUQ_TOOLS=$TPUQ_TOOLS" HOME=/run/home TMPDIR=/run \
    setpriv --pdeathsig KILL unshare "${NAMESPACES[@]}" \
    bash -euc 'source scripts/lib/sandbox.sh; enter_sandbox "$@"' sandbox "tpuq-node.$$" "$@" &
  SANDBOX=$!
  wait "$SANDBOX" || status=$?
  SANDBOX=
  end_sandbox
  return "$status"
}

# Whoever calls sandboxed also calls this on exit.
end_sandbox() {
  [[ -z ${SANDBOX:-} ]] || kill -KILL "$SANDBOX" 2>/dev/null || true
  remove_cgroup "tpuq-node.$$"
}

# enter_sandbox GROUP COMMAND...: a cgroup namespace starts where its maker is, so that comes last.
enter_sandbox() {
  join_cgroup "$1"
  # shellcheck disable=SC2016
  exec unshare --cgroup bash -euc 'source scripts/lib/sandbox.sh; seal_sandbox; exec "$@"' sandbox "${@:2}"
}

seal_sandbox() {
  local folder
  (($$ == 1)) || die "this is not the first process of a sandbox"
  # unshare has cut our mounts off from the machine's. The kubelet wants them shared with its containers.
  mount --make-rshared /
  for folder in "${SCRATCH_FOLDERS[@]}"; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
  done
  mkdir "$HOME"
  mount_sys_and_cgroups
  echo node >/proc/sys/kernel/hostname
  protect_sysctls
  mount -o remount,bind,ro /
  ip link set lo up
  [[ -z $(ip route show) ]] || die "the sandbox has a route"
}

# Makes the kernel's settings read-only, but for those of the network, which are the sandbox's own.
protect_sysctls() {
  local name value
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  # The kubelet does not start unless it finds or can set these values, so it is shown files that have them.
  mkdir /run/sysctls
  while read -r name value; do
    [[ -e /proc/sys/$name ]] || continue
    echo "$value" >"/run/sysctls/${name##*/}"
    mount --bind "/run/sysctls/${name##*/}" "/proc/sys/$name"
  done <<TABLE
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
TABLE
}
