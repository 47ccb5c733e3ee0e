#!/usr/bin/env bash
# Builds all that is installed, but for the image, into a folder that stands for a host's root.
#
#   stage.sh amd64|arm64 VERSION DEST

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 3)) || die "usage: $0 amd64|arm64 VERSION DEST"
arch=$1 version=$2 root=$(realpath -m "$3")
libexec=$root/usr/libexec/llm-sandbox share=$root/usr/share doc=$root/usr/share/doc/llm-sandbox

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$REPO"
use_go

# build ARCH DEST PACKAGES
build() {
	CGO_ENABLED=0 GOOS=linux GOARCH=$1 go build -buildvcs=false -trimpath -ldflags "-s -w -X main.version=$version" \
		-ldflags "./cmd/llm-sandbox-guest=-s -w -E entry" -o "$2/" "$3"
}

# put DEST writes its input to a file that all can read.
put() { install -D -m 644 /dev/stdin "$1"; }

# Under SELinux a service leaves systemd's own domain only through a program in a folder such as /usr/libexec.
stage_programs() {
	local runtime
	runtime=$(cached_runtime "$arch")
	say "Building llm-sandbox $version for $arch"
	build "$arch" "$libexec" ./cmd/...
	cp -R "$runtime" "$libexec/runtime"
	mkdir -p "$root/usr/bin"
	ln -s ../libexec/llm-sandbox/llm-sandbox "$root/usr/bin/llm-sandbox"
}

stage_service() {
	put "$root/etc/llm-sandbox/llm-sandbox.env" <packaging/package/llm-sandbox.env
	ln -s /etc/llm-sandbox/llm-sandbox.env "$libexec/settings.env"
	put "$root/usr/lib/sysusers.d/llm-sandbox.conf" <packaging/package/sysusers.conf
	install -D -m 644 -t "$root/usr/lib/systemd/system" systemd/*.{service,socket,timer,slice}
}

# The first release had all in /usr/lib, and the image's package still installs there. Each file gets
# a link of its own, because neither dpkg nor rpm replaces a folder with a link.
stage_links() {
	local lib=$root/usr/lib/llm-sandbox file
	while read -r file; do
		mkdir -p "$(dirname "$lib/$file")"
		ln -s "$(realpath --no-symlinks --relative-to="$(dirname "$lib/$file")" "$libexec/$file")" "$lib/$file"
	done < <(find "$libexec" ! -type d -printf '%P\n')
	ln -s ../../lib/llm-sandbox/image.tar "$libexec/image.tar"
}

stage_help() {
	local program=$libexec/llm-sandbox
	if [[ $arch != "$(host_arch)" ]]; then
		build "$(host_arch)" "$work" ./cmd/llm-sandbox
		program=$work/llm-sandbox
	fi
	"$program" man | gzip -9n | put "$share/man/man1/llm-sandbox.1.gz"
	"$program" completion bash | put "$share/bash-completion/completions/llm-sandbox"
	"$program" completion zsh | put "$share/zsh/site-functions/_llm-sandbox"
	"$program" completion fish | put "$share/fish/vendor_completions.d/llm-sandbox.fish"
	install -D -m 644 -t "$doc" docs/*.md packaging/alerts.yml packaging/dashboard.json packaging/coding.Dockerfile
	install -D -m 644 -t "$doc/fleet" packaging/fleet/*
}

stage_licenses() {
	local runtime
	put "$doc/copyright" <packaging/package/copyright
	runtime=$(cached_runtime_licenses "$arch")
	cp -R "$runtime" "$doc/licenses"
	GOOS=linux GOARCH=$arch go list -buildvcs=false -deps -f '{{with .Module}}{{.Path}} {{.Dir}}{{end}}' ./cmd/... | sort -u |
		copy_module_licenses "$doc/licenses"
	# Go's own is the same as that of its x modules. Distributions take it out of GOROOT.
	install -D -m 644 -t "$doc/licenses/go" "$doc/licenses/golang.org/x/sys/LICENSE"
}

stage_programs
stage_service
stage_links
stage_help
stage_licenses
