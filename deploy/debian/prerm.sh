#!/bin/sh
set -e
[ "$1" = remove ] || exit 0

if [ -d /run/systemd/system ]; then
    systemctl disable --now sord.service
    # Stopping the agent leaves its jobs running.
    systemctl kill sord.service 2>/dev/null || true
fi
for manager in system user; do
    rm -f "/etc/systemd/$manager/sord.service.d/before-254.conf"
    rmdir "/etc/systemd/$manager/sord.service.d" 2>/dev/null || true
done
if [ -L /etc/apparmor.d/sord ]; then
    apparmor_parser --remove /etc/apparmor.d/sord 2>/dev/null || true
    rm /etc/apparmor.d/sord
fi
