#!/bin/bash
# Unpacks Debian 13's HTCondor with its libraries, for a system that has none. It needs root and mmdebstrap.
set -euo pipefail

root=${1:-/opt/sord-htcondor}
[ -x "$root/usr/bin/setpriv" ] && exit
mmdebstrap --quiet --variant=extract --include=condor,coreutils,dash,procps,util-linux trixie "$root"
