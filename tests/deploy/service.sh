#!/bin/bash
# Boots a Debian release under QEMU, with no network, and tries the package there under real systemd and
# cgroups v2. It needs root, mmdebstrap and qemu-system-x86, and takes some minutes.
#
#     tests/deploy/service.sh PACKAGE [bookworm|trixie]
set -euo pipefail

here=$(dirname "$(realpath "$0")")
package=$(realpath "$1")
root=$here/../../target/machines/${2:-bookworm}
if [ ! -e "$root/vmlinuz" ]; then
    mkdir -p "$root"
    mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io \
        --include=apparmor,dbus-user-session,libpam-systemd,linux-image-cloud-amd64,passwd,procps,systemd-sysv,udev \
        "${2:-bookworm}" "$root"
fi
cp "$package" "$root/sord.deb"
install "$here/in-machine.sh" "$root/"
cat >"$root/etc/systemd/system/trial.service" <<'END'
[Unit]
Wants=multi-user.target
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStart=/in-machine.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
END
mke2fs -q -F -t ext4 -d "$root" "$root.img" 4G >/dev/null

timeout 20m qemu-system-x86_64 -m 2G -smp 2 -cpu max -nic none -nographic -no-reboot \
    -drive "file=$root.img,format=raw,if=virtio,cache=unsafe" -kernel "$root/vmlinuz" -initrd "$root/initrd.img" \
    -append 'root=/dev/vda rw console=ttyS0 quiet systemd.unit=trial.service systemd.mask=serial-getty@ttyS0.service' \
    </dev/null | tee "$root.log"
grep --quiet '^All holds' "$root.log"
