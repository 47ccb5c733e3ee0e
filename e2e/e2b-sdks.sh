#!/usr/bin/env bash
# Prints the folder that has E2B's SDKs, one release in each folder below it, and installs them if the cache lacks them.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../packaging/lib.sh"

releases=$REPO/e2e/testdata/e2b/sdks

# install_sdks DEST
install_sdks() {
	local release
	cp -r "$releases" "$1"
	for release in "$1"/*; do
		npm ci --prefix "$release" --ignore-scripts --no-audit --no-fund --loglevel error
	done
}

cached e2b-sdks "$(cat "$releases"/*/package-lock.json)" install_sdks
