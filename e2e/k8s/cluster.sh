#!/usr/bin/env bash
# Starts a control plane here and a node in QEMU, and runs the tests. run.sh gives this namespaces of its own.
# A kubelet changes settings of the kernel, so none runs outside the VM.
#
# Every address is one that is kept for documentation, and so looks public to the daemon:
#   192.0.2.1 the control plane and DNS    192.0.2.2 the node    198.51.100.0/24 Services
#   203.0.113.0/25 pods                    203.0.113.200 the tests' mocks, as example.com

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"
: "${work:?}" "${logs:?}" "${base:?}" "${volumes:?}"

[[ $$ == 1 && -z $(ip route show table all) && -z $(ip -oneline link show up) ]] ||
	die "this must have no way out: run \`make test-k8s\`"
pki=$work/pki
export KUBECONFIG=$work/super-admin.conf HOME=$work

# background NAME ARGUMENTS... keeps a program's output in its log.
background() { "$@" &>"$logs/$1.log" & }

make_network() {
	ip link set lo up
	ip address add 203.0.113.200/32 dev lo
	ip tuntap add node mode tap
	ip address add 192.0.2.1/24 dev node
	ip link set node up
	ip route add 198.51.100.0/24 via 192.0.2.2
	ip route add 203.0.113.0/25 via 192.0.2.2
}

start_control_plane() {
	local cluster=(--cert-dir "$pki" --apiserver-advertise-address 192.0.2.1 --kubernetes-version "$KUBERNETES_VERSION")
	kubeadm init phase certs all "${cluster[@]}" --service-cidr 198.51.100.0/24 &>"$logs/kubeadm.log"
	kubeadm init phase kubeconfig super-admin "${cluster[@]}" --kubeconfig-dir "$work" &>>"$logs/kubeadm.log"
	background etcd --data-dir "$work/etcd" --unsafe-no-fsync
	background kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 192.0.2.1 \
		--service-cluster-ip-range 198.51.100.0/24 --allow-privileged --authorization-mode RBAC --client-ca-file "$pki/ca.crt" \
		--tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
		--service-account-issuer https://kubernetes.default.svc.cluster.local \
		--service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key" \
		--kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" --kubelet-client-key "$pki/apiserver-kubelet-client.key" \
		--kubelet-preferred-address-types InternalIP
	timeout 2m bash -c 'until kubectl get --raw /readyz &>/dev/null; do sleep 1; done' || die "the API server did not start: see $logs"
	# The node's clock runs slow, and so do its heartbeats.
	background kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --node-monitor-grace-period 30m \
		--use-service-account-credentials --service-account-private-key-file "$pki/sa.key" --root-ca-file "$pki/ca.crt"
	background kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
	cat >"$work/Corefile" <<-END
		. {
		  bind 192.0.2.1
		  kubernetes cluster.local in-addr.arpa {
		    kubeconfig $KUBECONFIG $(kubectl config current-context)
		  }
		  hosts /dev/null {
		    203.0.113.200 example.com
		    fallthrough
		  }
		}
	END
	background coredns -conf "$work/Corefile"
	kubectl apply --filename e2e/k8s/testdata/cluster.yaml >/dev/null
}

start_node() {
	cp "$KUBECONFIG" "$pki/ca.crt" "$work/node"
	mke2fs -q -t ext4 -d "$work/node" "$work/node.disk" 8G >/dev/null
	# With icount the node's clock follows its instructions, so that emulation trips no timeout.
	TMPDIR=$work background qemu-system-x86_64 -accel tcg -cpu max,la57=off -smp 1 -icount shift=1,sleep=on -m 4G \
		-nodefaults -display none -snapshot -kernel "$base/kernel" -initrd "$base/initrd" \
		-append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 systemd.journald.forward_to_console=1 systemd.mask=serial-getty@ttyS0.service systemd.mask=containerd.service' \
		-drive "file=$base/disk,format=raw,if=virtio" -drive "file=$work/node.disk,format=raw,if=virtio" -drive "file=$volumes,format=raw,if=virtio" \
		-netdev tap,id=net,ifname=node,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile= \
		-serial "file:$logs/console.log" -serial "file:$logs/node.log"
	local state
	for state in create condition=Ready; do
		kubectl wait --for $state node/test-vm --timeout 10m >/dev/null || die "the node did not become ready: see $logs"
	done
}

say "Starting the cluster"
make_network
start_control_plane
start_node
status=0
(cd e2e/k8s && "$work/k8s.test" -test.v -test.timeout 1h -test.run "TestChart/(^install$|${RUN:-.})") || status=$?
if [[ -n ${HOLD:-} ]]; then
	say "Holding the cluster for $HOLD s. Enter QEMU's network namespace, with KUBECONFIG=$KUBECONFIG"
	sleep "$HOLD"
fi
exit $status
