#!/bin/sh
# Writes this case's preset, and the bytes that it packs a file into.
set -eu
xz --stdout "-$SORD_TASK" --threads="$SORD_CORES" --block-size=512KiB "$1" >packed
echo "$SORD_TASK $(wc -c <packed)" >size
