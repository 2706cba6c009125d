#!/bin/bash
# Makes a Debian package of a binary that has been built, and prints its path. It needs dpkg-dev and cargo.
#
#     deploy/debian/build.sh [BINARY [FOLDER]]
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
project=$(realpath "$here/../..")
binary=$(realpath "${1:-$project/target/release/sord}")
folder=$(realpath --canonicalize-missing "${2:-$project/target/debian}")
version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
root=$work/root

put() { install -D --mode="${3:-644}" "$1" "$root/$2"; }
generate() { "$binary" generate "$1" | put /dev/stdin "$2"; }

# Each library in the binary, with its licence and the texts that it comes with.
licences() {
    cargo tree --manifest-path "$project/Cargo.toml" --frozen --package sord-cli --edges normal,no-proc-macro \
        --prefix none --format '{p} {l}' | grep -v -e '^sord-' -e '(\*)$' | sort --unique |
        while read -r name release licence; do
            printf '\n==== %s %s: %s\n\n' "$name" "$release" "$licence"
            find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${release#v}" -maxdepth 2 -type f \
                \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
        done
}

put "$binary" usr/bin/sord 755
put "$here/agent.toml" etc/sord/agent.toml
put "$here/../systemd/sord.service" usr/lib/systemd/system/sord.service
put "$here/../systemd/sord-user.service" usr/lib/systemd/user/sord.service
for file in systemd/before-254.conf apparmor prometheus.yml alerts.yml grafana.json; do
    put "$here/../$file" "usr/share/sord/${file##*/}"
done
# With it there, root's `sord join` stores the invitation where the service looks.
install --directory "$root/var/lib/sord"
chmod 711 "$root/var/lib/sord"

generate bash usr/share/bash-completion/completions/sord
generate fish usr/share/fish/vendor_completions.d/sord.fish
generate zsh usr/share/zsh/vendor-completions/_sord
generate man usr/share/man/man1/sord.1
put "$project/README.md" usr/share/doc/sord/README.md
put "$project/CHANGELOG.md" usr/share/doc/sord/CHANGELOG.md
put "$project/LICENSE-MIT" usr/share/doc/sord/copyright
licences | gzip -9 --no-name | put /dev/stdin usr/share/doc/sord/libraries.copyright.gz
cp --recursive "$project/docs" "$root/usr/share/doc/sord/"
gzip -9 --no-name "$root/usr/share/man/man1/sord.1"

size=$(du --summarize --block-size=1K "$root" | cut -f1)
mkdir "$work/debian"
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/sord 2>/dev/null | sed 's/^shlibs:Depends=//')
for script in postinst prerm postrm; do
    put "$here/$script.sh" DEBIAN/$script 755
done
echo /etc/sord/agent.toml >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<END
Package: sord
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The sord project} <${DEBEMAIL:-sord@example.invalid}>
Installed-Size: $size
Depends: $libraries
Suggests: criu (>= 4), prometheus
Section: admin
Priority: optional
Description: pool of Linux machines with no server, for jobs with deadlines
 Ask any node who can finish a job by its deadline, and bids come back with
 their odds. Take one, and the job runs confined on that node, is accounted
 for, and is watched.
END

mkdir --parents "$folder"
package=$folder/sord_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
