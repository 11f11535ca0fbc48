#!/usr/bin/env bash
# Boots a node on an overlay of the node image, and again whenever it reboots.
# FOLDER/disk holds the files that it starts with, and the network namespace has the folder's name.
# Usage: boot.sh FOLDER
set -euo pipefail
folder=$1
id=$(basename "$folder")

mkdir "$folder/work" "$folder/root" "/sys/fs/cgroup/$id"
echo $$ >"/sys/fs/cgroup/$id/cgroup.procs"
mount -t overlay -o "lowerdir=$KHOST_TOOLS/lab-node,upperdir=$folder/disk,workdir=$folder/work" node "$folder/root"

readonly rebooted=133
status=$rebooted
while [ $status = $rebooted ]; do
  status=0
  SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_NSPAWN_API_VFS_WRITABLE=network SYSTEMD_NSPAWN_LOCK=0 \
    systemd-nspawn --quiet --boot --directory "$folder/root" --machine "$id" --register=no --keep-unit \
    --network-namespace-path="/run/netns/$id" --capability=CAP_NET_ADMIN --resolv-conf=off --timezone=off \
    --link-journal=no --console=read-only --bind-ro="$KHOST_TOOLS/conda/bin:/opt/lab/bin" \
    --bind-ro="$KHOST_SPECS/k3s-config-keys.json:/opt/lab/k3s-config-keys.json" || status=$?
done
exit $status
