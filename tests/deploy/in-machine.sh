#!/bin/bash
# What service.sh has its virtual machine do.
# shellcheck disable=SC2016
set -euxo pipefail
trap 'journalctl --no-pager --lines 40' ERR
cd /tmp

# Runs a job through whatever the given commands do to its agent.
outlives() {
    local job action
    job=$(sord submit --memory 64MiB -- sleep 9999)
    until pgrep --full --exact 'sleep 9999' >"$HOME/before"; do sleep 1; done
    for action in "$@"; do
        eval "$action"
        sord status --wait 60s >/dev/null
        pgrep --full --exact 'sleep 9999' | cmp - "$HOME/before"
    done
    sord show --json "$job" | grep -E '"state":"running".*"attempts":1'
    sord run --cores 0.5 --memory 64MiB -- sh -c 'cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"' | grep -x 67108864
    sord run --cores 0.5 --memory 64MiB -- tail /dev/zero || [ $? = 137 ]
    sord cancel "$job"
    sord wait "$job" || [ $? = 125 ]
}

export HOME=/root
systemctl --version | head -1
dpkg --install /sord.deb
systemctl enable --now sord && sord invite >/dev/null
sord status --wait 120s
sord doctor || true
outlives 'systemctl restart sord' 'dpkg --install /sord.deb' 'systemctl kill --kill-whom=main --signal=KILL sord; sleep 3'
[ ! -e /etc/apparmor.d/abi/4.0 ] || grep sord /sys/kernel/security/apparmor/profiles

systemctl stop sord
useradd --create-home ada
loginctl enable-linger ada
systemctl start "user@$(id -u ada)"
export -f outlives
runuser -u ada -- env "XDG_RUNTIME_DIR=/run/user/$(id -u ada)" bash -euxo pipefail -c '
    cd && systemctl --user start sord
    sord status --wait 120s
    outlives "systemctl --user restart sord"
    systemctl --user stop sord'

systemctl start sord
sord status --wait 60s
sord submit -- sleep 8888
until pgrep --full --exact 'sleep 8888'; do sleep 1; done
dpkg --remove sord
timeout 30 sh -c "while pgrep --full --exact 'sleep 8888'; do sleep 1; done"
echo 'All holds.'
