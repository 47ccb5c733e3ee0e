package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestSettingsOfTheNetwork(t *testing.T) {
	s := mustLoadSettings(t, "", "SANDBOX_NETWORK=off", "SANDBOX_NETWORK_SUBNET=100.64.1.1/24",
		"SANDBOX_DENY_CIDRS=203.0.113.9/24, 192.0.2.1 2001:db8::/32,::1,::ffff:198.51.100.0/120",
		"SANDBOX_DNS_SERVERS=192.0.2.53,127.0.0.1:5353,::1,[::1]:54")
	got := fmt.Sprint(s.Network, s.NetworkSubnet, s.DenyCIDRs, s.DNSServers)
	want := "false 100.64.1.0/24 [203.0.113.0/24 192.0.2.1/32 198.51.100.0/24] [192.0.2.53:53 127.0.0.1:5353 [::1]:53 [::1]:54]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSettingsOfPrivateRanges(t *testing.T) {
	s := mustLoadSettings(t, "", "SANDBOX_ALLOW_CIDRS=10.20.1.1/16, 192.168.0.7 100.64.0.0/10")
	if got, want := fmt.Sprint(Network(s).Allow), "[10.20.0.0/16 192.168.0.7/32 100.64.0.0/10]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSettingsOfTheNetworkRefuseBadValues(t *testing.T) {
	for name, values := range map[string][]string{
		"SANDBOX_NETWORK_SUBNET": {"10.0.0.0", "10.0.0.0/15", "10.0.0.0/29", "203.0.113.0/24", "169.254.0.0/20", "fd00::/20"},
		"SANDBOX_DENY_CIDRS":     {"example.com", "192.0.2.0/24,192.0.2.0/33"},
		"SANDBOX_ALLOW_CIDRS": {
			"example.com", "0.0.0.0/0", "10.0.0.0/7", "10.0.0.0/8,203.0.113.0/24", "127.0.0.1", "169.254.0.0/16", "224.0.0.0/4",
			"100.100.100.200", "100.96.0.96", "168.63.129.16", "192.0.0.192", "fd00::/8",
		},
		"SANDBOX_DNS_SERVERS":       {"dns.example", "192.0.2.53:0", ","},
		"SANDBOX_NETWORK_MAX_FLOWS": {"0"},
	} {
		for _, value := range values {
			if _, _, err := Load([]string{name + "=" + value}, ""); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%s=%s: %v; want an error that names the setting", name, value, err)
			}
		}
	}
}
