#!/usr/bin/env bash
# Prints the folder of the last release's source, or of its programs, and makes it if the cache lacks it.
# Tests compare today's code with these.
#
#   released.sh source|programs

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../packaging/lib.sh"

RELEASED=13fc1af2846881d6d4f5ed4d9cc5707c93699ef2

# unpack DEST
unpack() {
	local git=(git -c "safe.directory=$REPO" -C "$REPO")
	need git:git:git
	"${git[@]}" cat-file -e "$RELEASED^{commit}" 2>/dev/null ||
		die "this checkout lacks the released commit ${RELEASED:0:7}: use a full clone, or run \`git fetch --unshallow\`"
	mkdir "$1"
	"${git[@]}" archive "$RELEASED" | tar -x --no-same-permissions -C "$1"
}

# build SOURCE DEST
build() {
	say "Building the released programs"
	use_go
	GOTOOLCHAIN=auto CGO_ENABLED=0 go build -C "$1" -buildvcs=false -trimpath -ldflags "-s -w -X main.version=${RELEASED:0:7}" -o "$2/" ./cmd/...
}

[[ ${1:-} =~ ^(source|programs)$ ]] || die "usage: $0 source|programs"
folder=$(cached released-source "$RELEASED" unpack)
[[ $1 == source ]] || folder=$(cached "released-$(host_arch)" "$RELEASED" build "$folder")
echo "$folder"
