# shellcheck shell=bash
# Progress, errors, system packages and the build cache, for the scripts in this folder.

set -euo pipefail
shopt -s inherit_errexit
# What root builds must stay readable by the checkout's owner, and by code in a sandbox.
umask 022

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=packaging/versions.sh
source "$REPO/packaging/versions.sh"

if [[ -n ${BUILD_CACHE:-} ]]; then
	BUILD_CACHE=$(realpath -m "$BUILD_CACHE")
elif ((EUID == 0)); then
	BUILD_CACHE=/var/cache/llm-sandbox-build
else
	BUILD_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/llm-sandbox-build
fi

[[ -z ${IMAGE_ARCHIVE:-} ]] || IMAGE_ARCHIVE=$(realpath -m "$IMAGE_ARCHIVE")

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

# alone COMMAND... runs it with no network. What it has started or mounted ends with it.
alone() { unshare --net --mount --pid --fork --kill-child --mount-proc "$@"; }

# use_go puts Go on PATH, and lets it fetch the pinned toolchains.
use_go() {
	local go
	go=$("$REPO/packaging/find-go.sh")
	PATH=$(dirname "$go"):$PATH
	GOSUMDB=$("$REPO/packaging/find-go.sh" sumdb)
	export GOSUMDB
}

# host_arch prints this machine's architecture as Go and Debian name it.
host_arch() {
	case $(uname -m) in
	x86_64) echo amd64 ;;
	aarch64) echo arm64 ;;
	*) die "gVisor runs on x86_64 and aarch64, and this machine is $(uname -m)" ;;
	esac
}

# need COMMAND:APT_PACKAGE:DNF_PACKAGE... installs the package of each command that is missing.
need() {
	local spec command apt dnf commands=() debs=() rpms=()
	for spec; do
		IFS=: read -r command apt dnf <<<"$spec"
		have "$command" || commands+=("$command") debs+=("$apt") rpms+=("$dnf")
	done
	((${#commands[@]} > 0)) || return 0
	((EUID == 0)) || die "missing ${commands[*]}: install it, or run this once with sudo"

	if have apt-get; then
		apt_install "${debs[@]}"
	elif have dnf; then
		say "Installing ${rpms[*]}"
		dnf install -y "${rpms[@]}" >&2
	else
		die "missing ${commands[*]}, and there is no apt-get or dnf: install it by hand"
	fi
}

apt_install() {
	say "Installing $*"
	# One broken third-party source fails the update although the distribution's lists arrived.
	apt-get update -qq >&2 || say "apt-get update reported errors; going on with the lists at hand"
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		-o DPkg::Lock::Timeout=300 "$@" >&2
}

# use_buildah DEST sets `work` to a folder that goes at exit, and `buildah` to a command that works there.
use_buildah() {
	((EUID == 0)) || die "building an image needs root: run this with sudo"
	if ! (need buildah:buildah:buildah) || ! have buildah; then
		die "building an image needs buildah. Without it, copy bin/image.tar from another machine, and add IMAGE_ARCHIVE=/path/to/image.tar to the make command"
	fi
	# Beside the result, because /tmp is often small or mounted nodev and noexec.
	work=$(mktemp -d "$1.XXXXXX")
	trap 'rm -rf --one-file-system "$work"' EXIT
	export TMPDIR=$work
	# A store of its own leaves the host's images alone, and vfs works on every file system.
	# shellcheck disable=SC2034 # Read by the caller.
	buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
}

# can_build ARCH tells whether this machine has, or can install, a C compiler and Linux's headers for ARCH.
can_build() {
	local triple
	triple=$(gnu_triple "$1")
	[[ $1 == "$(host_arch)" ]] || have apt-get || { have "$triple-gcc" && [[ -d /usr/$triple/include/asm ]]; }
}

gnu_triple() { if [[ $1 == amd64 ]]; then echo x86_64-linux-gnu; else echo aarch64-linux-gnu; fi; }

# cached NAME INPUTS COMMAND... prints the path of the cache entry for INPUTS, a text that holds all
# that the result depends on. If there is none yet, COMMAND makes it at the path given as its last
# argument. An entry appears by rename, so one that exists is complete. REBUILD=NAME makes a file anew.
cached() (
	local name=$1 key entry
	key=$(sha256sum <<<"$2")
	entry=$BUILD_CACHE/$name-${key:0:16}
	shift 2
	is_due() { [[ ! -e $entry || $name == "${REBUILD:-}" ]]; }

	if is_due; then
		mkdir -p "$BUILD_CACHE"
		exec 9>"$BUILD_CACHE/.$name.lock"
		if ! flock --nonblock 9; then
			say "Waiting for another build of $name"
			flock --timeout 3600 9 || die "another build has held $BUILD_CACHE/.$name.lock for an hour: end it"
		fi
	fi
	# Whoever held the lock may have made the entry.
	if is_due; then
		SECONDS=0
		rm -rf "$entry.partial"
		"$@" "$entry.partial" >&2 9>&-
		mv -T "$entry.partial" "$entry"
		say "Built $name in ${SECONDS}s"
	fi
	echo "$entry"
)

# cached_runtime ARCH prints the folder of the pinned containerd, gVisor and CNI plugins.
cached_runtime() {
	local script=$REPO/packaging/build-runtime.sh
	cached "runtime-$1" \
		"$GVISOR_VERSION $GVISOR_TOOLCHAIN $CONTAINERD_VERSION $CNI_PLUGINS_VERSION $GO_TOOLCHAIN $(cat "$script" "$REPO/packaging/stubfilter.go.txt")" \
		"$script" "$1"
}

# copy_module_licenses DEST reads lines of a Go module's path and its folder.
copy_module_licenses() {
	local module dir
	while read -r module dir; do
		find "$dir" -maxdepth 1 -type f \( -iname 'LICEN[CS]E*' -o -name 'NOTICE*' -o -name 'COPYING*' \) \
			-exec install -D -m 644 -t "$1/$module" {} +
		[[ -d $1/$module ]] || die "$module is bundled, and $dir has no licence"
	done
}

# runtime_licenses RUNTIME DEST copies the licences of the modules that the programs in RUNTIME say they were built from.
runtime_licenses() (
	use_go
	cd /
	modules=$(go version -m "$1" 2>/dev/null | awk '$1 == "dep" { print $2 "@" $3 }' | sort -u)
	xargs go mod download <<<"$modules"
	xargs go list -m -f '{{.Path}} {{.Dir}}' <<<"$modules" | copy_module_licenses "$2"
)

# cached_runtime_licenses ARCH prints the folder of those.
cached_runtime_licenses() {
	local runtime
	runtime=$(cached_runtime "$1")
	cached "runtime-licenses-$1" "$runtime $(declare -f copy_module_licenses runtime_licenses)" runtime_licenses "$runtime"
}

# cached_image prints the path of the default image, for this machine's architecture. IMAGE_ARCHIVE names one that was built elsewhere.
cached_image() {
	local script=$REPO/packaging/build-image.sh
	if [[ -n ${IMAGE_ARCHIVE:-} ]]; then
		# The daemon reads the index from an uncompressed archive.
		tar --list --file - <"$IMAGE_ARCHIVE" | grep -x '\(\./\)\?index.json' >/dev/null ||
			die "IMAGE_ARCHIVE must be an uncompressed OCI archive, such as bin/image.tar of another checkout"
		echo "$IMAGE_ARCHIVE"
		return
	fi
	cached "image-$(host_arch)" \
		"$DEBIAN_SUITE ${BASE_IMAGE:-} $(LC_ALL=C && cat "$REPO/sandbox.Dockerfile" "$script" "$REPO"/packaging/image/*)" \
		"$script"
}

# package_version prints a version that dpkg and rpm both sort: the last tag, and the commits since.
package_version() {
	local git=(git -c "safe.directory=$REPO" -C "$REPO") tag commits
	tag=$("${git[@]}" describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null) || tag=
	commits=$("${git[@]}" rev-list --count "${tag:+$tag..}HEAD" 2>/dev/null) || commits=0
	tag=${tag:-v0.0.0}
	printf %s "${tag#v}" | tr - '~'
	((commits == 0)) || printf '+%s.g%s' "$commits" "$("${git[@]}" rev-parse --short HEAD)"
	echo
}
