#!/usr/bin/env bash
# Builds sandbox.Dockerfile into an OCI archive with one uncompressed layer, without a container engine.
#
#   build-image.sh DEST.tar
#
# The base is BASE_IMAGE if that is set. Otherwise it is bootstrapped from Debian's packages, which
# needs no registry, or pulled as the Dockerfile names it on hosts that lack Debian's signing keys.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 1)) || die "usage: $0 DEST.tar"
((EUID == 0)) || die "building the image needs root: run this with sudo"
dest=$(realpath -m "$1")
need buildah:buildah:buildah

# Beside the result, because /tmp is often small or mounted nodev and noexec.
work=$(mktemp -d "$dest.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
export TMPDIR=$work
mkdir "$work/context"

# A store of its own leaves the host's images alone, and vfs works on every file system.
buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)

have_debian_keys() {
	compgen -G "/usr/share/keyrings/debian-archive-$DEBIAN_SUITE-*" >/dev/null
}

can_bootstrap() {
	have apt-get || return
	have_debian_keys || apt_install debian-archive-keyring
	have_debian_keys
}

# bootstrap NAME stores a minimal Debian as the image NAME.
bootstrap() {
	need mmdebstrap:mmdebstrap:mmdebstrap
	say "Bootstrapping Debian $DEBIAN_SUITE"
	local container root
	container=$("${buildah[@]}" from scratch)
	root=$("${buildah[@]}" mount "$container")
	chmod 755 "$root"
	mmdebstrap --quiet --variant=minbase "$DEBIAN_SUITE" "$root"
	# mmdebstrap copies these two from the host.
	: >"$root/etc/resolv.conf"
	: >"$root/etc/hostname"
	"${buildah[@]}" commit --quiet --rm "$container" "$1" >/dev/null
}

base=${BASE_IMAGE:-}
if [[ -z $base ]] && can_bootstrap; then
	base=localhost/debian:$DEBIAN_SUITE
	bootstrap "$base"
fi

say "Building the image; this takes about 2 minutes"
"${buildah[@]}" build --isolation chroot --squash --omit-history --identity-label=false \
	--format oci --disable-compression ${base:+--build-arg "BASE=$base"} \
	--file "$REPO/sandbox.Dockerfile" --tag "oci-archive:$work/image.tar:llm-sandbox-runtime:latest" \
	"$work/context"
chmod 644 "$work/image.tar"
mv -T "$work/image.tar" "$dest"
