#!/usr/bin/env bash
# Prints the folder of the last release's source, programs or packages, and makes it if the cache lacks it.
# Tests compare today's code with these.
#
#   released.sh source|programs|packages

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

# pack SOURCE DEST makes the daemon's .deb and .rpm as version 1.0.0.
pack() {
	PACKAGE_VERSION=1.0.0 PACKAGES=llm-sandbox FORMATS='deb rpm' "$1/packaging/build-packages.sh" "$2" "$(host_arch)"
}

[[ ${1:-} =~ ^(source|programs|packages)$ ]] || die "usage: $0 source|programs|packages"
folder=$(cached released-source "$RELEASED" unpack)
case $1 in
programs) folder=$(cached "released-$(host_arch)" "$RELEASED" build "$folder") ;;
packages) folder=$(cached "released-packages-$(host_arch)" "$RELEASED" pack "$folder") ;;
esac
echo "$folder"
