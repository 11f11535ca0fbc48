#!/bin/sh
# A stand-in for k3s's installer. It knows only the case of a binary that is already in place and is not to start.
set -eu
binary=/usr/local/bin/k3s

refuse() {
  echo "[ERROR]  $1" >&2
  exit 1
}

[ "$(id -u)" = 0 ] || refuse "the stand-in installs only as root"
case ${INSTALL_K3S_SKIP_DOWNLOAD:-} in binary | true) ;; *) refuse "the stand-in downloads nothing" ;; esac
[ "${INSTALL_K3S_SKIP_ENABLE:-}" = true ] || refuse "the stand-in enables and starts nothing"
[ -x $binary ] || refuse "Executable k3s binary not found at $binary"
case ${INSTALL_K3S_EXEC:-} in
  server) unit=k3s ;;
  agent) unit=k3s-agent ;;
  *) refuse "INSTALL_K3S_EXEC is neither server nor agent" ;;
esac
unit_file=/etc/systemd/system/$unit.service
uninstaller=/usr/local/bin/$unit-uninstall.sh

# KillMode differs from the real unit's, since what k3s has built in are child processes here.
cat >$unit_file <<END
[Unit]
Description=Stand-in for k3s
Wants=network-online.target
After=network-online.target

[Install]
WantedBy=multi-user.target

[Service]
Type=notify
KillMode=mixed
Delegate=yes
TimeoutStartSec=0
Restart=always
RestartSec=5s
ExecStart=$binary $INSTALL_K3S_EXEC
END

# Like the real one, it leaves /etc/rancher/node.
cat >$uninstaller <<END
#!/bin/sh
systemctl disable --now $unit
systemctl reset-failed $unit
rm -f $unit_file
systemctl daemon-reload
rm -rf /etc/rancher/k3s /run/k3s /var/lib/rancher/k3s /var/lib/kubelet $binary $uninstaller
END
chmod 755 $uninstaller
