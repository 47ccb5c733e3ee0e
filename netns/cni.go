package netns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/nerdctl/v2/pkg/defaults"
	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
)

const (
	// cniName is the folder in RunDir for leases and libcni's results.
	cniName     = "cni"
	networkName = "llm-sandbox"
	sandboxLink = "eth0"
)

// cni is the ptp plugin with host-local: a veth for each sandbox, and no bridge
// over which two could meet.
type cni struct {
	*libcni.CNIConfig
	network *libcni.NetworkConfigList
}

func (c Config) leasesDir() string { return filepath.Join(c.path(cniName), "leases") }

func newCNI(config Config, s subnet) (cni, error) {
	type object = map[string]any
	text, err := json.Marshal(object{
		"cniVersion": "1.0.0",
		"name":       networkName,
		"plugins": []object{{
			"type": "ptp",
			"mtu":  1500, // The host clamps TCP to a smaller uplink.
			"ipam": object{
				"type":    "host-local",
				"dataDir": config.leasesDir(),
				"ranges":  [][]object{{{"subnet": s.Prefix, "gateway": s.gateway(), "rangeStart": s.firstSession()}}},
				"routes":  []object{{"dst": "0.0.0.0/0"}},
			},
		}},
	})
	if err != nil {
		return cni{}, err
	}
	network, err := libcni.NetworkConfFromBytes(text)
	return cni{libcni.NewCNIConfigWithCacheDir([]string{config.PluginDir, defaults.CNIPath()}, config.path(cniName), nil), network}, err
}

// add connects the namespace at path to the one that the thread is in.
func (c cni) add(ctx context.Context, id, path string) (*session, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commandTimeout)
	defer cancel()
	result, err := c.AddNetworkList(ctx, c.network, &libcni.RuntimeConf{ContainerID: id, NetNS: path, IfName: sandboxLink})
	if err != nil {
		return nil, fmt.Errorf("%w: check that runtime/cni is installed, and that SANDBOX_NETWORK_SUBNET has room", err)
	}
	return sessionOf(id, result)
}

// cached gives what add gave an earlier daemon.
func (c cni) cached(id string) (*session, error) {
	result, err := c.GetNetworkListCachedResult(c.network, &libcni.RuntimeConf{ContainerID: id, IfName: sandboxLink})
	if err != nil {
		return nil, err
	}
	return sessionOf(id, result)
}

// release gives back a lease.
func (c cni) release(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return c.DelNetworkList(ctx, c.network, &libcni.RuntimeConf{ContainerID: id, IfName: sandboxLink})
}

func sessionOf(id string, result types.Result) (*session, error) {
	if result != nil {
		if r, err := current.GetResult(result); err == nil && len(r.Interfaces) > 0 && len(r.IPs) > 0 {
			return newSession(id, r.Interfaces[0].Name, addrOf(r.IPs[0].Address.IP)), nil
		}
	}
	return nil, errors.New("CNI has no link and address for " + id)
}

// Leases gives the address of each sandbox that holds one. A lease is the first
// thing that a sandbox gets and the last that it gives back.
func (n *Network) Leases() map[string]netip.Addr {
	dir := filepath.Join(n.config.leasesDir(), networkName)
	files, _ := os.ReadDir(dir) // There is no folder before the first.
	leases := map[string]netip.Addr{}
	for _, file := range files {
		if addr, err := netip.ParseAddr(file.Name()); err == nil {
			text, _ := os.ReadFile(filepath.Join(dir, file.Name())) // It may just have been given back.
			if fields := strings.Fields(string(text)); len(fields) > 0 {
				leases[fields[0]] = addr
			}
		}
	}
	return leases
}
