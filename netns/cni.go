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

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"
)

const (
	// cniName is the folder in RunDir for leases and libcni's results.
	cniName     = "cni"
	cniVersion  = "1.0.0"
	networkName = "llm-sandbox"
	sandboxLink = "eth0"
)

func (c Config) leasesDir() string { return c.path(cniName + "/leases/" + networkName) }

// resultFile is where libcni keeps what attach gave a sandbox.
func (c Config) resultFile(id string) string {
	return c.path(cniName + "/results/" + networkName + "-" + id + "-" + sandboxLink)
}

func (c Config) cni() *libcni.CNIConfig {
	// The others are where the plugins' makers, Fedora and Debian install them.
	dirs := []string{c.PluginDir, "/opt/cni/bin", "/usr/local/libexec/cni", "/usr/local/lib/cni", "/usr/libexec/cni", "/usr/lib/cni"}
	return libcni.NewCNIConfigWithCacheDir(dirs, c.path(cniName), nil)
}

// attach connects the namespace at path to the one that the thread is in. The ptp
// plugin makes a veth for each sandbox, and no bridge over which two could meet.
func (c Config) attach(ctx context.Context, id, path string, s subnet) error {
	type object = map[string]any
	text, _ := json.Marshal(object{ // It holds only plain values.
		"cniVersion": cniVersion,
		"name":       networkName,
		"plugins": []object{{
			"type": "ptp",
			"mtu":  1500, // The host clamps TCP to a smaller uplink.
			"ipam": object{
				"type":    "host-local",
				"dataDir": filepath.Dir(c.leasesDir()),
				"ranges":  [][]object{{{"subnet": s.Prefix, "gateway": s.gateway(), "rangeStart": s.firstSession()}}},
				"routes":  []object{{"dst": "0.0.0.0/0"}},
			},
		}},
	})
	network, err := libcni.NetworkConfFromBytes(text)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commandTimeout)
	defer cancel()
	if _, err := c.cni().AddNetworkList(ctx, network, &libcni.RuntimeConf{ContainerID: id, NetNS: path, IfName: sandboxLink}); err != nil {
		return fmt.Errorf("%w: check that runtime/cni is installed, and that SANDBOX_NETWORK_SUBNET has room", err)
	}
	return nil
}

// attached gives the session that attach made, in this daemon or an earlier one.
func (c Config) attached(id string) (*session, error) {
	network := &libcni.NetworkConfigList{Name: networkName, CNIVersion: cniVersion}
	result, err := c.cni().GetNetworkListCachedResult(network, &libcni.RuntimeConf{ContainerID: id, IfName: sandboxLink})
	if r, ok := result.(*current.Result); ok && len(r.Interfaces) > 0 && len(r.IPs) > 0 {
		return newSession(id, r.Interfaces[0].Name, addrOf(r.IPs[0].Address.IP), c.lookupsFile(id)), nil
	}
	return nil, errors.Join(errors.New("CNI has no link and address for "+id), err)
}

// release removes a sandbox's files, which is all that the plugins would do once its
// namespace is gone. They would remove the lease first, and a crash could leave the result.
func (c Config) release(id string, address netip.Addr) error {
	if err := os.RemoveAll(c.resultFile(id)); err != nil || !address.IsValid() {
		return err
	}
	return os.RemoveAll(filepath.Join(c.leasesDir(), address.String()))
}

// holders gives the sandbox that each leased address belongs to. It is empty if
// host-local was killed before it wrote one.
func (c Config) holders() map[netip.Addr]string {
	files, _ := os.ReadDir(c.leasesDir()) // There is no folder before the first.
	holders := map[netip.Addr]string{}
	for _, file := range files {
		address, notLease := netip.ParseAddr(file.Name())
		if text, gone := os.ReadFile(filepath.Join(c.leasesDir(), file.Name())); notLease == nil && gone == nil {
			holders[address], _, _ = strings.Cut(string(text), "\r\n")
		}
	}
	return holders
}

// Leases gives the address of each sandbox that holds one. A lease is the first
// thing that a sandbox gets and the last that it gives back. A sandbox of which
// only CNI's result is left has the zero address.
func (n *Network) Leases() map[string]netip.Addr {
	leases := map[string]netip.Addr{}
	results, _ := os.ReadDir(filepath.Dir(n.config.resultFile(""))) // There is no folder before the first.
	for _, result := range results {
		if rest, own := strings.CutPrefix(result.Name(), networkName+"-"); own {
			leases[strings.TrimSuffix(rest, "-"+sandboxLink)] = netip.Addr{}
		}
	}
	for address, id := range n.config.holders() {
		leases[id] = address
	}
	delete(leases, "")
	return leases
}
