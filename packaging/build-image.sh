#!/usr/bin/env bash
# Builds sandbox.Dockerfile into an OCI archive with one uncompressed layer, without a container engine.
#
#   build-image.sh DEST.tar
#
# The base is BASE_IMAGE if that is set. Otherwise it is bootstrapped from Debian's packages, which
# needs no registry, or pulled as the Dockerfile names it on hosts that lack Debian's signing keys.
# What Debian lacks comes from conda-forge if micromamba is installed, and otherwise from PyPI.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 1)) || die "usage: $0 DEST.tar"
dest=$(realpath -m "$1")
use_buildah "$dest"
cp -r "$REPO/packaging/image" "$work/context"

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

# fetch_pinned DEST takes the packages of requirements.txt from conda-forge, for Debian's Python.
fetch_pinned() {
	local specs packages=$work/conda/lib/python3.13/site-packages
	mapfile -t specs < <(sed '/^#/d; s/^duckdb=/python-&/' "$work/context/requirements.txt")
	say "Fetching ${specs[*]}"
	micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge \
		--no-deps python=3.13 "${specs[@]}"
	# All but the last come with conda's Python. With the last, `pip freeze` would give no versions.
	rm -rf "$packages"/{pip,pip-*,README.txt,*.pth,*.dist-info/direct_url.json}
	mv "$packages" "$1"
}

if have micromamba; then
	fetch_pinned "$work/context/pinned"
fi

base=${BASE_IMAGE:-}
if [[ -z $base ]] && can_bootstrap; then
	base=localhost/debian:$DEBIAN_SUITE
	bootstrap "$base"
fi

say "Building the image; this takes about 3 minutes"
# These flags are all in buildah 1.23, which Ubuntu 22.04 has.
"${buildah[@]}" build --isolation chroot --squash --format oci --disable-compression ${base:+--build-arg "BASE=$base"} \
	${PIP_INDEX_URL:+--build-arg "PIP_INDEX_URL=$PIP_INDEX_URL"} \
	--file "$REPO/sandbox.Dockerfile" --tag "oci-archive:$work/image.tar:llm-sandbox-runtime:latest" \
	"$work/context"
chmod 644 "$work/image.tar"
mv -T "$work/image.tar" "$dest"
