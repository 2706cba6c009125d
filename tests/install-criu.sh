#!/bin/bash
# Unpacks Debian 13's CRIU 4 with its libraries, for a system whose own is older. It needs root and mmdebstrap.
set -euo pipefail

root=${1:-/opt/sord-criu}
[ -x "$root/criu" ] && exit
mmdebstrap --quiet --variant=extract --include=criu trixie "$root"
libraries=$root/usr/lib/$(uname -m)-linux-gnu
loader=("$libraries"/ld-linux-*.so.*)
printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' "${loader[0]}" "$libraries" "$root/usr/sbin/criu" >"$root/criu"
chmod +x "$root/criu"
