#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

# An older AppArmor would fail on the profile at each boot.
if [ -e /etc/apparmor.d/abi/4.0 ]; then
    [ -e /etc/apparmor.d/sord ] || ln -s /usr/share/sord/apparmor /etc/apparmor.d/sord
    if aa-enabled --quiet 2>/dev/null; then
        apparmor_parser --replace /etc/apparmor.d/sord || true
    fi
fi

systemd=$(systemctl --version 2>/dev/null | sed -n '1s/^systemd \([0-9]*\).*/\1/p')
for manager in system user; do
    drop_in=/etc/systemd/$manager/sord.service.d/before-254.conf
    if [ "${systemd:-254}" -lt 254 ]; then
        mkdir -p "${drop_in%/*}"
        ln -sf /usr/share/sord/before-254.conf "$drop_in"
    else
        rm -f "$drop_in"
    fi
done

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart sord.service || true
fi

# It is not started, since an agent with no invitation would found a pool of its own.
if [ -z "$2" ]; then
    echo 'To join a pool:  sudo sord join TOKEN && sudo systemctl enable --now sord'
    echo 'To found one:    sudo systemctl enable --now sord && sudo sord invite'
fi
