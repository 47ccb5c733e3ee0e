#!/usr/bin/env bash
# Builds the pinned containerd, gVisor and CNI plugins from their Go modules into a new folder.
#
#   build-runtime.sh amd64|arm64 DEST

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

[[ $# == 2 && $1 =~ ^(amd64|arm64)$ ]] || die "usage: $0 amd64|arm64 DEST"
arch=$1 dest=$(realpath -m "$2")
[[ ! -e $dest ]] || die "$dest exists: name a new folder"

triple=$(gnu_triple "$arch")
can_build "$arch" || die "building for $arch needs $triple-gcc, and Linux's headers in /usr/$triple/include: build on such a machine, or on one with apt"
if [[ $arch == "$(host_arch)" ]]; then
	cc=gcc
	need gcc:gcc:gcc # With dnf it brings the headers.
	[[ -d /usr/include/linux ]] || ! have apt-get || apt_install linux-libc-dev
else
	cc=$triple-gcc
	if ! have "$cc" || [[ ! -d /usr/$triple/include/asm ]]; then
		apt_install "gcc-${triple/_/-}" "linux-libc-dev-$arch-cross"
	fi
fi
use_go

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p "$dest"/{gvisor-bin,cni,licenses}

# go install refuses GOBIN when it cross-compiles, so its output is collected from a private GOPATH.
GOMODCACHE=$(go env GOMODCACHE)
export GOMODCACHE GOPATH=$work/gopath GOBIN='' GOWORK=off CGO_ENABLED=0 GOOS=linux GOARCH=$arch

# install_go PACKAGE@VERSION NAME LDFLAGS [FLAG...] builds a stripped program as $dest/NAME.
install_go() {
	say "Building $2"
	go install -trimpath -ldflags "-s -w $3" "${@:4}" "$1"
	find "$GOPATH/bin" -type f -exec mv {} "$dest/$2" \;
}

# module_dir MODULE@VERSION prints the folder of a module's source.
module_dir() {
	go mod download "$1"
	go list -m -f '{{.Dir}}' "$1"
}

# copy_licenses MODULE@VERSION NAME
copy_licenses() {
	local source
	source=$(module_dir "$1")
	copy_module_licenses "$dest/licenses" <<<"$2 $source"
}

# build_copy PACKAGE NAME LDFLAGS is install_go for the copy of gVisor's source in ./gvisor.
build_copy() {
	say "Building $2"
	go build -C gvisor -mod=mod -buildvcs=false -trimpath -ldflags "-s -w $3" -o "$dest/$2" "./$1"
}

# build_shim builds gVisor's shim with one change. The shim lowers its own OOM score, and would
# exit where root lacks CAP_SYS_RESOURCE and that is refused. This one goes on.
build_shim() {
	local file=gvisor/pkg/shim/v1/manager.go call='sys.SetOOMScore(cmd.Process.Pid, oomScoreMax); err != nil'
	grep -qF "$call {" "$file" || die "the call of SetOOMScore in $file has changed: update $0"
	sed -i "s/$call/& \&\& !os.IsPermission(err)/" "$file"
	build_copy shim containerd-shim-runsc-v1 ''
}

build_gvisor() {
	local -x GOTOOLCHAIN=$GVISOR_TOOLCHAIN
	local module=gvisor.dev/gvisor source program
	# Unstamped, every runsc calls itself VERSION_MISSING, and its version checks always pass.
	local stamp="-X $module/runsc/version.version=$GVISOR_VERSION"
	source=$(module_dir "$module@$GVISOR_VERSION")
	cp -R --no-preserve=mode "$source" gvisor
	[[ $arch == amd64 ]] || cp "$REPO/packaging/stubfilter.go.txt" gvisor/pkg/sentry/platform/systrap/stubfilter_precompiled.go
	build_copy runsc runsc "$stamp"
	build_copy runsc/cmd/sentry gvisor-bin/gvisor_sentry "$stamp"

	for program in prewarmer:gvisor-sentry-prewarmer fdparking:runsc-fd-parking procumounter:gvisor-proc-umounter; do
		"$cc" -O2 -s -static -nostdlib -ffreestanding -fno-stack-protector -no-pie \
			-o "$dest/gvisor-bin/${program#*:}" "$source/runsc/${program%:*}/${program%:*}.c"
	done

	build_shim
	copy_licenses "$module@$GVISOR_VERSION" gvisor
}

build_containerd() {
	local -x GOTOOLCHAIN=$GO_TOOLCHAIN
	local module=github.com/containerd/containerd/v2 program
	for program in containerd ctr; do
		install_go "$module/cmd/$program@$CONTAINERD_VERSION" "$program" \
			"-X $module/version.Version=$CONTAINERD_VERSION" -tags no_btrfs
	done
	copy_licenses "$module@$CONTAINERD_VERSION" containerd
}

build_cni() {
	local -x GOTOOLCHAIN=$GO_TOOLCHAIN
	local module=github.com/containernetworking/plugins plugin
	for plugin in main/ptp ipam/host-local; do
		install_go "$module/plugins/$plugin@$CNI_PLUGINS_VERSION" "cni/${plugin#*/}" \
			"-X $module/pkg/utils/buildversion.BuildVersion=$CNI_PLUGINS_VERSION"
	done
	copy_licenses "$module@$CNI_PLUGINS_VERSION" cni-plugins
}

say "Building the runtime for $arch; the first time takes about 5 minutes on 2 cores"
build_gvisor
build_containerd
build_cni
