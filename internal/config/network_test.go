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

func TestSettingsOfTheNetworkRefuseBadValues(t *testing.T) {
	for name, values := range map[string][]string{
		"SANDBOX_NETWORK_SUBNET":    {"10.0.0.0", "10.0.0.0/15", "10.0.0.0/29", "203.0.113.0/24", "169.254.0.0/20", "fd00::/20"},
		"SANDBOX_DENY_CIDRS":        {"example.com", "192.0.2.0/24,192.0.2.0/33"},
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
