# shellcheck shell=bash
# Unpacks Debian's or Ubuntu's packages into $TPUQ_TOOLS, and installs nothing on the machine. It needs tools.sh.

# unpack_debian FOLDER PACKAGE...: the packages, and those of their dependencies that the machine lacks.
unpack_debian() (
  command -v apt-get >/dev/null || die "this needs apt-get, to fetch: ${*:2}"
  rm -rf "$1" && mkdir -p "$1"/apt/{lists,archives}/partial && cd "$1" || exit
  local package apt=(apt-get -qq -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt"
    -o "Dir::Cache::Archives=$PWD/apt/archives" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
  "${apt[@]}" update >/dev/null || exit
  "${apt[@]}" install --download-only --reinstall --no-install-recommends "${@:2}" >/dev/null || exit
  for package in apt/archives/*.deb; do
    dpkg --extract "$package" . || exit
  done
  rm -r apt
)

# need_debian NAME: the packages of scripts/tools/NAME.txt. It sets $DEBIAN_LIBRARIES, for LD_LIBRARY_PATH.
need_debian() {
  local root=$TPUQ_TOOLS/$1 triplet packages
  mapfile -t packages < <(grep -v '^#' "scripts/tools/$1.txt")
  once "$1" "${packages[*]}" unpack_debian "$root" "${packages[@]}"
  triplet=$(uname -m)-linux-gnu
  PATH="$root/usr/sbin:$root/usr/bin:$root/sbin:$root/bin:$PATH"
  export DEBIAN_LIBRARIES="$root/usr/lib/$triplet:$root/lib/$triplet"
}
