#!/bin/bash
# Builds the image with no registry, and runs the demo in it. A binary that has been built stands for the
# first stage. It needs root, buildah and mmdebstrap.
#
#     tests/deploy/container.sh BINARY
set -euo pipefail

project=$(realpath "$(dirname "$0")/../..")
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
buildah=(buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs)
export BUILDAH_ISOLATION=chroot

mmdebstrap --quiet --variant=essential --include=passwd bookworm "$work/base.tar"
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$work/base.tar" /
"${buildah[@]}" commit --quiet "$base" localhost/base

install -D "$1" "$work/build/built/bin/sord"
"${buildah[@]}" build --quiet --file "$project/deploy/container/Containerfile" --tag sord \
    --build-arg BASE=localhost/base --build-arg RUST=localhost/base --build-context "build=$work/build" "$work/build"
container=$("${buildah[@]}" from localhost/sord)
unshare --net sh -c 'ip link set lo up && exec "$@"' - "${buildah[@]}" run "$container" sord demo
