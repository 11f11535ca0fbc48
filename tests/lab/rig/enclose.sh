#!/usr/bin/env bash
# Runs a command in network, mount, process and cgroup namespaces of its own, with the lab's two networks.
# However it ends, the kernel takes all that it started and mounted with it, and this script removes the cgroup.
# Usage: enclose.sh GATEWAY COMMAND [ARGUMENT]...
set -euo pipefail

remove_cgroup() {
  echo 1 >"$cgroup/cgroup.kill"
  until grep -q 'populated 0' "$cgroup/cgroup.events"; do sleep 0.1; done
  find "$cgroup" -depth -type d -delete
}

from_outside() {
  cgroup=$(mktemp -d -p "$(findmnt -nf -t cgroup2 -o TARGET)" khost-lab-XXXXXX)
  trap remove_cgroup EXIT
  (
    echo $BASHPID >"$cgroup/cgroup.procs"
    exec unshare --net --mount --cgroup --pid --fork --kill-child --mount-proc "$0" "$@"
  ) &
  wait $!
}

from_inside() {
  mount -t tmpfs -o mode=755 lab /run
  mkdir -p /run/lab/tmp
  mount -t tmpfs lab /sys/fs/cgroup
  mount -t cgroup2 lab /sys/fs/cgroup
  # There is no default route, and the operator has no address on the private network.
  ip link set lo up
  ip link add public up type bridge
  ip link add private up type bridge
  ip address add "$1/24" dev public
  shift
  TMPDIR=/run/lab/tmp "$@"
}

if [ $$ = 1 ]; then from_inside "$@"; else from_outside "$@"; fi
