#!/usr/bin/env bash
# Runs the manual's examples that build something, which take too long for `make test`. Like them, it writes to dist/.
# The first line of each example builds, with the network. The others use the result, in namespaces with no way out.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../packaging/lib.sh"
cd "$REPO"

# The examples call these. `make test-vm` installs the packages for real.
sudo() { "$@"; }
apt() { prints 'Inst llm-sandbox-image' apt-get --simulate --reinstall --allow-downgrades "$@"; }
skopeo() { command skopeo "$@" --dest-tls-verify=false; }

# run_lines RANGE PAGE TEXT runs those lines, in sed's notation, of the example that holds the text.
run_lines() {
	local lines
	lines=$(e2e/example.sh "$2" "$3" | sed -n "s|coding\.tar|$work/&|; $1p")
	say "$lines"
	eval "$lines"
}

# prints TEXT COMMAND...
prints() {
	local output
	output=$("${@:2}")
	[[ $output == *"$1"* ]] || die "$2 did not print '$1', but: $output"
}

# make_wheel NAME makes one whose module has only a version, which pandas reads.
make_wheel() (
	mkdir -p "$work/own/wheels" "$work/$1/$1-1.dist-info"
	cd "$work/$1"
	echo '__version__ = "1"' >"$1.py"
	touch "$1-1.dist-info/RECORD"
	printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' "$1" >"$1-1.dist-info/METADATA"
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$1-1.dist-info/WHEEL"
	python3 -m zipfile --create "$work/own/wheels/$1-1-py3-none-any.whl" ./*
)

# apt fetches from Debian. pip gets a folder of wheels in place of PyPI.
build_own_image() {
	make_wheel pyarrow
	make_wheel polars
	e2e/example.sh docs/image.md 'FROM llm-sandbox' |
		sed '1a COPY wheels /wheels\nARG PIP_NO_INDEX=1\nARG PIP_FIND_LINKS=/wheels' >"$work/own/Dockerfile"
	packaging/extend-image.sh "$work/own/Dockerfile" "$work/own.tar"
}

build() {
	run_lines 1 README.md 'make packages'
	run_lines 1 docs/kubernetes.md 'make service-image'
	run_lines 1 docs/image.md extend-image.sh
	build_own_image
}

# The example's first line is `make test`. In a user namespace Go has no privileges, and still finds its caches.
unit_tests_need_no_root() {
	# The checkout may be in a home folder that only its owner can enter.
	mkdir /run/checkout
	mount --bind . /run/checkout
	# shellcheck disable=SC2032,SC2317 # The example calls it.
	go() { (cd /run/checkout && CI='' BUILD_CACHE=$BUILD_CACHE unshare --map-user=1000 --map-group=1000 go "$@"); }
	run_lines '2,$' README.md 'make help'
}

start_daemon() {
	export SANDBOX_STATE_DIR=$work/state SANDBOX_RUN_DIR=/run/llm-sandbox SANDBOX_ALLOWED_IMAGES=llm-sandbox-coding:latest,own:latest
	export LLM_SANDBOX_TOKEN=builds-$RANDOM
	run_lines 1 README.md 'make run ' >"$work/serve.log" 2>&1 &
	timeout 5m bash -c 'until curl -fs http://127.0.0.1:8900/readyz >/dev/null; do sleep 1; done' ||
		die "the daemon did not start: $(<"$work/serve.log")"
}

stop_daemon() {
	pkill --full '^bin/llm-sandbox serve' || true # This PID namespace has no other.
	wait
	llm-sandbox clean --all
}

sessions_run_in_the_images() {
	run_lines '2,$' docs/image.md extend-image.sh
	prints 'Free Software Foundation' llm-sandbox run --image llm-sandbox-coding:latest - <<<'import os; os.system("g++ --version")'
	llm-sandbox image import --name own:latest "$work/own.tar"
	prints '[1, 2, 3]' llm-sandbox run --image own:latest - <<-'EOF'
		import matplotlib.pyplot, networkx, pandas, polars, pyarrow
		print(networkx.shortest_path(networkx.path_graph(4), 1, 3))
	EOF
}

the_service_image_is_pushed() {
	printf '%s\n' 'version: 0.1' 'http: {addr: "127.0.0.1:80"}' \
		"storage: {filesystem: {rootdirectory: $work/registry}}" >"$work/registry.yml"
	docker-registry serve "$work/registry.yml" &>"$work/registry.log" &
	timeout 1m bash -c 'until curl -fs http://registry.example/v2/ >/dev/null; do sleep 0.2; done' ||
		die "the registry did not start: $(<"$work/registry.log")"
	run_lines '2,$' docs/kubernetes.md 'make service-image'
	prints '"Entrypoint":["llm-sandbox"]' command skopeo inspect --raw --config --tls-verify=false docker://registry.example/llm-sandbox:v1
	kill $!
}

use() {
	[[ $$ == 1 && -z $(ip route show table all) && -z $(ip -oneline link show up) ]] || die "this must have no way out: run \`make test-builds\`"
	ip link set lo up
	echo '127.0.0.1 localhost registry.example' >"$work/hosts"
	mount --bind "$work/hosts" /etc/hosts
	mount -t tmpfs tmpfs /run
	PATH=$REPO/bin:$PATH
	(the_service_image_is_pushed)
	(unit_tests_need_no_root)
	trap stop_daemon EXIT
	start_daemon
	run_lines '2,$' README.md 'make packages'
	sessions_run_in_the_images
}

if [[ ${1:-} == use ]]; then
	use
	exit
fi
((EUID == 0)) || die "building an image needs root: run the same command with sudo"
[[ $(host_arch) == amd64 && $(command -v apt-get) ]] || die "the examples are for an amd64 machine with apt"
packaging/test-tools.sh builds
use_go
# The unit tests compare the Go API with the last release's.
for module in . "$(e2e/released.sh source)"; do go -C "$module" mod download; done
# The daemon's sockets need a short path, and /tmp is often small.
work=$(mktemp -d /var/tmp/builds.XXXXXX)
export work
trap 'rm -rf --one-file-system "$work"' EXIT
build
alone e2e/builds.sh use
say "All examples have run"
