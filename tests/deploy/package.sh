#!/bin/bash
# Builds the package of a binary in the current folder, and installs it over a copy-on-write view of this
# system. It needs root, and mount and network namespaces of its own.
set -euxo pipefail

package=$(DPKG_DEB_COMPRESSOR_TYPE=none "$(dirname "$0")/../../deploy/debian/build.sh" "$1" .)
mkdir changes
mount -t tmpfs none changes
for folder in etc usr var; do
    mkdir changes/$folder changes/$folder-work
    mount -t overlay none -o "lowerdir=/$folder,upperdir=$PWD/changes/$folder,workdir=$PWD/changes/$folder-work" /$folder
done
mount -t tmpfs none /run
ip link set lo up
export HOME=$PWD XDG_RUNTIME_DIR=/run PATH=/usr/sbin:/usr/bin:/sbin:/bin
# Images for containers leave manuals out.
dpkg --path-include='/usr/share/*' --no-triggers --install "$package"

# Only systemd from 254 on knows DelegateSubgroup, and the drop-in stands in for it.
for manager in system user; do
    systemd-analyze verify --$manager --man=no /usr/lib/systemd/$manager/sord.service 2>faults
    if grep -i sord faults | grep -v DelegateSubgroup; then exit 1; fi
done

# The service's own command line finds what root has stored, and any user finds the service.
sord agent --state other --listen 127.0.0.1:0 --http off --cores 0 &
sord status --state other --wait 60s
sord invite --state other | sord join -
eval "$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/sord.service) &"
sord status --state /var/lib/sord --wait 60s
[ "$(cd / && setpriv --reuid 61001 --regid 61001 --clear-groups sord run -- echo packaged)" = packaged ]

zgrep --count 'Copyright.*Tokio Contributors' /usr/share/doc/sord/libraries.copyright.gz
groff -man -Tutf8 -P-cbou -ww <(zcat /usr/share/man/man1/sord.1.gz) >page 2>faults
[ ! -s faults ]
grep -- --deadline page
bash -c 'source /usr/share/bash-completion/completions/sord
    COMP_WORDS=(sord run --dead) COMP_CWORD=2; _sord sord --dead run; [ "$COMPREPLY" = --deadline ]'
zsh -n /usr/share/zsh/vendor-completions/_sord
fish -c 'complete -C "sord run --dead"' | grep -- --deadline

dpkg --no-triggers --purge sord
[ ! -e /usr/bin/sord ] && [ -e /var/lib/sord/format ]
