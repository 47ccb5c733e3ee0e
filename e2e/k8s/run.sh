#!/usr/bin/env bash
# Builds two versions of the service image and a node's disks, and has cluster.sh run the tests of this folder.
# Under emulation an image takes minutes to import, so every store is filled here. The logs stay in dist/k8s/.
#
# RUN picks some steps after the install. HOLD keeps the cluster for that many seconds after them.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"

[[ $(host_arch) == amd64 ]] || die "the Kubernetes test needs an amd64 machine"
((EUID == 0)) || die "building the cluster needs root: run the same command with sudo"
have micromamba || die "Kubernetes comes from conda-forge: install micromamba"
need qemu-system-x86_64:qemu-system-x86:qemu-system-x86-core mke2fs:e2fsprogs:e2fsprogs umoci:umoci:umoci ip:iproute2:iproute

# install_tools DEST
install_tools() {
	say "Installing Kubernetes $KUBERNETES_VERSION"
	micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
		kubernetes-{server,client}"=$KUBERNETES_VERSION" "etcd=$ETCD_VERSION" "coredns=$COREDNS_VERSION"
}

# make_volumes DEST makes a disk with two state folders that have the default image.
make_volumes() {
	local volumes=$work/volumes database
	say "Importing the default image into the volumes"
	# shellcheck disable=SC2016 # The inner shell expands it.
	SANDBOX_STATE_DIR=$volumes/0 SANDBOX_RUN_DIR=/run/state SANDBOX_LISTEN=unix:/run/api SANDBOX_POOL_SIZE=0 alone timeout 10m bash -ec '
		mount -t tmpfs tmpfs /run
		bin/llm-sandbox serve --dev >/dev/null &
		until bin/llm-sandbox status &>/dev/null; do kill -0 $!; sleep 0.2; done
		kill $! && wait $!'
	rm -r "$volumes/0/runtimes"
	cp -al "$volumes/0" "$volumes/1"
	for database in "$volumes"/1/{daemon.lock,containerd/*/*.db}; do
		cp --remove-destination "${database/"$volumes/1"/$volumes/0}" "$database"
	done
	mke2fs -q -t ext4 -d "$volumes" "$1" 12G
	rm -r "$volumes"
}

make_pause_image() {
	umoci init --layout "$work/pause"
	umoci new --image "$work/pause:1"
	umoci insert --image "$work/pause:1" "$base/root/usr/bin/catatonit" /catatonit
	umoci config --image "$work/pause:1" --config.entrypoint /catatonit --config.entrypoint -P
	tar -C "$work/pause" -cf "$work/pause.tar" oci-layout index.json blobs
}

# fill_node_store has the node's own containerd import the images.
fill_node_store() {
	say "Importing the images into the node's store"
	printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >"$work/import.toml"
	# shellcheck disable=SC2016 # The inner shells expand it.
	alone timeout 10m bash -ec '
		mount --bind "$2" "$1/test"; mount --rbind /dev "$1/dev"; mount -t proc proc "$1/proc"; mount -t tmpfs tmpfs "$1/run"
		exec chroot "$1" bash -ec "$3"' - "$base/root" "$work" '
		export CONTAINERD_NAMESPACE=k8s.io
		containerd --config /test/import.toml --root /test/node/containerd --log-level error &
		until [[ -S /run/containerd/containerd.sock ]]; do kill -0 $!; sleep 0.1; done
		ctr images import --base-name images.test/pause /test/pause.tar
		for version in 1.0.0 1.0.1; do
			ctr images import --base-name images.test/$version /test/$version.tar
			ctr images tag images.test/$version:service images.test/llm-sandbox:$version
		done
		kill $! && wait $!' >/dev/null
}

cd "$REPO"
use_go
export logs=$REPO/dist/k8s
rm -rf "$logs"
mkdir -p "$logs"
work=$(mktemp -d "$logs/work.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

packages=containerd,runc,containernetworking-plugins,catatonit
tools=$(cached k8s-tools "$KUBERNETES_VERSION $ETCD_VERSION $COREDNS_VERSION" install_tools)
base=$(cached k8s-base "$DEBIAN_SUITE $packages $(<e2e/vm/build-base.sh)" e2e/vm/build-base.sh $packages)
volumes=$(cached k8s-volumes "$(realpath bin/image.tar bin/runtime) $(declare -f make_volumes)" make_volumes)
packaging/helm.sh version >/dev/null
go test -buildvcs=false -c -tags k8s -o "$work/k8s.test" ./e2e/k8s

mkdir "$work/node"
install e2e/k8s/node.sh "$work/node/steps.sh"
cp "$tools"/bin/{kubelet,kube-proxy} "$work/node"
make_pause_image
for version in 1.0.0 1.0.1; do
	PACKAGE_VERSION=$version packaging/build-service-image.sh "$work/$version.tar"
done
fill_node_store
rm "$work"/*.tar

export work base volumes
PATH=$tools/bin:$PATH alone e2e/k8s/cluster.sh 2>&1 | tee "$logs/test.log"
