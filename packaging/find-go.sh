#!/usr/bin/env bash
# Prints the path of the go command, or the GOSUMDB to run it with. sudo resets PATH, so the usual places are searched as well.
#
#   find-go.sh [sumdb]
set -euo pipefail
shopt -s nullglob

home=$(getent passwd "${SUDO_USER:-$EUID}" | cut -d: -f6) || home=${HOME:-/root}
candidates=(
	"$(command -v go || true)"
	/usr/local/go/bin/go
	/snap/bin/go
	/usr/lib/go-*/bin/go
	/home/linuxbrew/.linuxbrew/bin/go
	"$home"/{.local/go,.go,go,sdk/go*,.local/share/mise/installs/go/*,.asdf/installs/golang/*/go}/bin/go
)
if [[ -n ${GO:-} ]]; then
	candidates=("$(command -v "$GO" || true)")
fi

# Go fetches no toolchain without its checksum database, which Fedora's go.env has turned off. A user's own choice stands.
sumdb() {
	local -x GOTOOLCHAIN=local
	local value
	value=$("$1" env GOSUMDB)
	if [[ $value == off && -z ${GOSUMDB:-} ]] && ! grep -qs '^GOSUMDB=' "$("$1" env GOENV)"; then
		value=sum.golang.org
	fi
	echo "$value"
}

for go in "${candidates[@]}"; do
	# From 1.21 on, Go fetches any newer toolchain that a build asks for.
	if [[ -x $go && $(GOTOOLCHAIN=local "$go" env GOVERSION) =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 21)); then
		if [[ ${1:-} == sumdb ]]; then sumdb "$go"; else echo "$go"; fi
		exit
	fi
done

echo "error: found no Go 1.21 or later: install it from https://go.dev/dl/, or name it, as in: sudo make run GO=\$(command -v go)" >&2
exit 1
