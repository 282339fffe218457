# shellcheck shell=bash
# Control groups for the node: it gets one of its own, sees nothing above that, and leaves none behind.

CONTROLLERS=(cpu cpuset memory pids)

has_cgroup_v2() { [[ $(stat --file-system --format %T /sys/fs/cgroup) == cgroup2fs ]]; }

# Prints a line "CONTROLLERS PATH" for each v1 hierarchy, with this process's place in it.
v1_hierarchies() { sed -En 's/^[0-9]+:([^:]+):/\1 /p' /proc/self/cgroup; }

require_cgroups() {
  local controller offered
  if has_cgroup_v2; then
    offered=$(</sys/fs/cgroup/cgroup.subtree_control)
  else
    offered=$(v1_hierarchies | cut -d ' ' -f 1)
  fi
  for controller in "${CONTROLLERS[@]}"; do
    grep -qw "$controller" <<<"$offered" ||
      die "the kubelet needs the cgroup controller $controller, which /sys/fs/cgroup does not offer to new groups"
  done
}

# cgroup_folders NAME: where the group NAME goes. With v1 that is below our own, so that our limits bind the Pods
# too. With v2 it is at the top, because a group that has processes cannot hand controllers down.
cgroup_folders() {
  local controllers path target root
  if has_cgroup_v2; then
    echo "/sys/fs/cgroup/$1"
    return
  fi
  while read -r controllers path; do
    read -r target root < <(findmnt -nf -t cgroup -O "$controllers" -o TARGET,FSROOT) || continue
    realpath -m "$target/${path#"$root"}/$1"
  done < <(v1_hierarchies)
}

# join_cgroup NAME: makes the group, and moves this shell into it.
join_cgroup() {
  local folder folders file
  mapfile -t folders < <(cgroup_folders "$1")
  for folder in "${folders[@]}"; do
    mkdir "$folder" || die "the node needs control groups that root may write to, which a container may not have"
    for file in cpuset.cpus cpuset.mems; do
      # A new v1 cpuset is empty, and takes no process until it is filled.
      has_cgroup_v2 || [[ ! -e $folder/$file ]] || cat "$folder/../$file" >"$folder/$file"
    done
    echo 0 >"$folder/cgroup.procs"
  done
}

# remove_cgroup NAME: removes the group and all below it, as soon as their processes have ended.
remove_cgroup() {
  local folder deadline=$((SECONDS + 30))
  while read -r folder; do
    while [[ -d $folder ]] && ! find "$folder" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || die "processes are left in $folder"
      sleep 0.2
    done
  done < <(cgroup_folders "$1")
}

# Replaces /sys with one that is read-only but for our own group. It needs new mount and cgroup namespaces.
mount_sys_and_cgroups() {
  local version=1 controllers controller
  if has_cgroup_v2; then version=2; fi
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  if ((version == 2)); then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/daemons
    echo 0 >/sys/fs/cgroup/daemons/cgroup.procs
    echo "${CONTROLLERS[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    local folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
    for controller in ${controllers//,/ }; do
      [[ $controllers != *,* ]] || ln -s "$folder" "/sys/fs/cgroup/$controller"
    done
  done < <(v1_hierarchies)
}
