#!/usr/bin/env bash
# Makes the VM a node of the cluster that cluster.sh runs.

set -euo pipefail
[[ $(hostname) == test-vm ]] || {
	echo "this starts a kubelet: run \`make test-k8s\`, which does that in a VM" >&2
	exit 1
}

mkdir -p /volumes /etc/cni/net.d
mount /dev/vdc /volumes
modprobe --all overlay br_netfilter
sysctl --write net.ipv4.ip_forward=1
ip address add 192.0.2.2/24 dev eth0
ip link set eth0 up
ip route add default via 192.0.2.1

cat >/etc/cni/net.d/pods.conflist <<'END'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "203.0.113.0/25"}]]}}]}
END
cat >/etc/containerd/config.toml <<'END'
version = 2
root = "/test/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "images.test/pause:1"
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
END
# Two replicas share the one CPU, and their limits would leave it idle for much of the time.
cat >/etc/kubelet.yaml <<'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /test/ca.crt}}
cgroupDriver: systemd
clusterDNS: [198.51.100.10]
clusterDomain: cluster.local
cpuCFSQuota: false
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
syncFrequency: 20s
END

run() { systemd-run --quiet --unit "node-$1" --property Delegate=yes --property KillMode=process --property Restart=always "${@:2}"; }
run containerd containerd --log-level warn
run kubelet /test/kubelet --config /etc/kubelet.yaml --kubeconfig /test/super-admin.conf --node-ip 192.0.2.2 --node-labels sandboxes=yes
run proxy /test/kube-proxy --kubeconfig /test/super-admin.conf --proxy-mode nftables --cluster-cidr 203.0.113.0/25 --conntrack-max-per-core 0
# The tests look at the node through this.
run shell systemd-socket-activate --listen 0.0.0.0:7000 --accept --inetd bash
