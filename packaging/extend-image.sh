#!/usr/bin/env bash
# Builds a Dockerfile on top of the default image into an OCI archive, without a container engine.
# The Dockerfile's folder is its context, and the default image takes the place of its first FROM.
#
#   extend-image.sh DOCKERFILE DEST.tar

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 2)) || die "usage: $0 DOCKERFILE DEST.tar"
[[ -f $1 ]] || die "there is no file $1"
dest=$(realpath -m "$2")
mkdir -p "$BUILD_CACHE"
use_buildah "$BUILD_CACHE/extend" # Beside DEST it could lie in the context.

base=$(cached_image)
say "Building $1"
# Uncompressed, the first layer keeps its digest, so a host stores it once for both images.
"${buildah[@]}" build --isolation chroot --format oci --disable-compression \
	--from "oci-archive:$base" --file "$1" --tag "oci-archive:$work/image.tar" "$(dirname "$1")"
chmod 644 "$work/image.tar"
mv -T "$work/image.tar" "$dest"
