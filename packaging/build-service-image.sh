#!/usr/bin/env bash
# Builds the image that the Helm chart runs into an OCI archive, without a container engine. It has three
# layers: Debian, the default sandbox image, and the programs. It is for this machine's architecture.
#
#   build-service-image.sh DEST.tar
#
# PACKAGE_VERSION replaces the version from git.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 1)) || die "usage: $0 DEST.tar"
((EUID == 0)) || die "building an image needs root: run this with sudo"
need umoci:umoci:umoci mmdebstrap:mmdebstrap:mmdebstrap
dest=$(realpath -m "$1")
version=${PACKAGE_VERSION:-$(package_version)}
PACKAGES=ca-certificates,nftables,tini

# add_layer LAYOUT TAR_ARGUMENTS... stands in for `umoci insert`, whose archives lack their end.
add_layer() {
	tar --create --file "$work/layer.tar" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "${@:2}"
	umoci raw add-layer --image "$1:service" "$work/layer.tar"
}

# build_base DEST makes an OCI layout with the first two layers.
build_base() {
	say "Bootstrapping Debian $DEBIAN_SUITE for the service image"
	umoci init --layout "$1"
	umoci new --image "$1:service"
	# mmdebstrap copies those two from the host.
	# shellcheck disable=SC2016 # The hook's own shell expands it.
	mmdebstrap --quiet --variant=minbase --include="$PACKAGES" --customize-hook='rm "$1/etc/resolv.conf" "$1/etc/hostname"' \
		"$DEBIAN_SUITE" "$work/debian.tar"
	umoci raw add-layer --image "$1:service" "$work/debian.tar"
	add_layer "$1" --directory / --transform 's|.*|usr/lib/llm-sandbox/image.tar|' "${sandbox_image#/}"
}

sandbox_image=$(cached_image)
work=$(mktemp -d "$BUILD_CACHE/service.XXXXXX")
trap 'rm -rf "$work"' EXIT
# Debian's packages are at most a week old.
base=$(cached service-base "$(stat --format '%n %Y' "$sandbox_image") $DEBIAN_SUITE $(date +%G-%V) $(<"$0")" build_base)

"$REPO/packaging/stage.sh" "$(host_arch)" "$version" "$work/root"
cp -al "$base" "$work/layout" # umoci replaces files, and never writes into one.
add_layer "$work/layout" --directory "$work/root" etc usr
umoci config --image "$work/layout:service" --config.entrypoint llm-sandbox \
	--config.env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
	--config.label "org.opencontainers.image.version=$version"
umoci gc --layout "$work/layout"
mkdir -p "$(dirname "$dest")"
tar -C "$work/layout" -cf "$dest" oci-layout index.json blobs
say "Built $dest"
