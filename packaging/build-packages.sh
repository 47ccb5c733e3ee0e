#!/usr/bin/env bash
# Builds the .deb and .rpm packages into a folder.
#
#   build-packages.sh DEST [amd64] [arm64]
#
# The image is built by running its programs, so its package is made for this machine's architecture
# alone. PACKAGE_VERSION replaces the version from git. PACKAGES and FORMATS pick some of the packages.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

(($# > 0)) || die "usage: $0 DEST [amd64] [arm64]"
dest=$(realpath -m "$1")
shift
if (($# == 0)); then
	for arch in amd64 arm64; do
		if can_build "$arch"; then set -- "$@" "$arch"; else say "Leaving out $arch, for which this machine has no cross compiler with headers"; fi
	done
fi
read -ra packages <<<"${PACKAGES:-llm-sandbox llm-sandbox-image}"
read -ra formats <<<"${FORMATS:-deb rpm}"
version=${PACKAGE_VERSION:-$(package_version)}

# install_nfpm DEST
install_nfpm() {
	say "Building nfpm $NFPM_VERSION"
	GOBIN=$1 GOTOOLCHAIN=auto CGO_ENABLED=0 go install -trimpath -ldflags '-s -w' "github.com/goreleaser/nfpm/v2/cmd/nfpm@$NFPM_VERSION"
}

# changelog PACKAGE prints the one entry that Debian asks for.
changelog() {
	printf '%s (%s-1) unstable; urgency=medium\n\n  * Built from the repository, whose log lists the changes.\n\n -- %s  %s\n' \
		"$1" "$version" "$(sed -n 's/^maintainer: //p' "package/$1.yaml")" "$(date -R)"
}

# pack PACKAGE ARCH
pack() {
	local format image
	if [[ $1 == llm-sandbox ]]; then
		rm -rf root
		"$REPO/packaging/stage.sh" "$2" "$version" root
	elif [[ $2 == "$(host_arch)" ]]; then
		image=$(cached_image)
		cp --reflink=auto "$image" image.tar
	else
		say "Leaving out $1 for $2: build it on such a machine"
		return
	fi
	changelog "$1" | gzip -9n >changelog.gz
	for format in "${formats[@]}"; do
		ARCH=$2 VERSION=$version "$tools/nfpm" package --config "package/$1.yaml" --packager "$format" --target "$dest"
	done
}

use_go
tools=$(cached nfpm "$NFPM_VERSION" install_nfpm)
mkdir -p "$dest"
# Beside the result, because /tmp is often small or mounted noexec.
work=$(mktemp -d "$dest/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -R "$REPO/packaging/package" .

for arch; do
	[[ $arch =~ ^(amd64|arm64)$ ]] || die "gVisor runs on amd64 and arm64, not on $arch"
	for package in "${packages[@]}"; do
		pack "$package" "$arch"
	done
done
