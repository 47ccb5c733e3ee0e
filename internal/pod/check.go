package pod

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// The kubelet gives every container these two.
const apiHostVariable, apiPortVariable = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"

func inPod() bool { return os.Getenv(apiHostVariable) != "" && os.Getenv(apiPortVariable) != "" }

// Check refuses a pod in which the daemon would be unsafe. Outside Kubernetes it has nothing to say.
func Check(s *config.Settings) error {
	if !inPod() {
		return nil
	}
	hosts, _ := os.ReadFile("/etc/hosts") // The kubelet's first line in it says whose network this is.
	header, _, _ := strings.Cut(string(hosts), "\n")
	return surroundings{
		confined:    ownCgroup("self") == "0::/"+serviceCgroup && cgroups(cgroupMount).capped(),
		hostNetwork: strings.Contains(header, "(host network)"),
		onOverlay:   onOverlay(s.StateDir),
		apiHost:     os.Getenv(apiHostVariable),
	}.check(s)
}

// surroundings is what a process can see of its pod.
type surroundings struct {
	confined, hostNetwork, onOverlay bool
	// apiHost is the address of the Kubernetes API, and so one of the Services' range.
	apiHost string
}

func (seen surroundings) check(s *config.Settings) error {
	var faults []error
	refuse := func(when bool, format string, args ...any) {
		if when {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	refuse(!seen.confined, "sandboxes would lie in the node's cgroups, outside the pod's limits")
	refuse(seen.hostNetwork, "the pod has the node's network")
	refuse(seen.onOverlay, "%s is not a volume, and overlayfs cannot hold sandboxes", s.StateDir)
	if s.Network {
		api, err := netip.ParseAddr(seen.apiHost)
		denied := func(p netip.Prefix) bool { return err != nil || !api.Is4() || p.Contains(api) }
		refuse(!slices.ContainsFunc(s.DenyCIDRs, denied),
			"SANDBOX_DENY_CIDRS must have the cluster's pod, Service and node ranges, and lacks that of the Service at %s", seen.apiHost)
		refuse(len(s.DenyDomains) == 0, "SANDBOX_DENY_DOMAINS must have the cluster's domain")
		refuse(!s.NetworkSubnet.IsValid() || slices.ContainsFunc(s.DenyCIDRs, s.NetworkSubnet.Overlaps),
			"SANDBOX_NETWORK_SUBNET must be set, to a range outside the cluster's")
	}
	if faults == nil {
		return nil
	}
	return errors.Join(append([]error{errors.New("this pod is not safe for sandboxes: see the Helm chart's values in docs/kubernetes.md")}, faults...)...)
}

func onOverlay(dir string) bool {
	var mounted unix.Statfs_t
	return unix.Statfs(dir, &mounted) == nil && mounted.Type == unix.OVERLAYFS_SUPER_MAGIC
}
