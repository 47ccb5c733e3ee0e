#!/usr/bin/env bash
# Links bin/runtime and bin/image.tar to the build cache, and builds whichever the cache lacks.
#
#   setup.sh [fresh-image]

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

[[ $(uname -s) == Linux ]] || die "gVisor needs Linux: use a Linux machine or VM"
((EUID == 0)) || die "set-up needs root: run the same command with sudo"

# link NAME TARGET replaces bin/NAME by rename, so a running daemon never finds it missing.
link() {
	ln -sfn "$2" "bin/.$1.$$"
	mv -T "bin/.$1.$$" "bin/$1"
	say "bin/$1 -> $2"
}

# The daemon runs nft for sessions with a network.
need nft:nftables:nftables

cd "$REPO"
arch=$(host_arch)
if [[ ! -d bin ]]; then
	# The checkout's owner can still run `make build` without sudo.
	mkdir bin
	chown --reference=. bin
fi

if [[ ${1:-} == fresh-image ]]; then
	[[ -z ${IMAGE_ARCHIVE:-} ]] || die "IMAGE_ARCHIVE names an image that was built elsewhere: build it anew there"
	REBUILD=image-$arch
fi
# The image comes first, since a host is likelier to lack what that takes.
image=$(cached_image)
[[ $image == "$(realpath bin)/image.tar" ]] || link image.tar "$image" # IMAGE_ARCHIVE may lie there.

runtime=$(cached_runtime "$arch")
link runtime "$runtime"
