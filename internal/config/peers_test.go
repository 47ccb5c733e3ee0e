package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPeers(t *testing.T) {
	s, _, err := Load([]string{"SANDBOX_NODE_ID=0a", "SANDBOX_PEERS=0a=http://10.0.0.11:8900/, 0b=HTTPS://Two.Example 0c=http://[fd00::1]:1,"})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(s.Peers), "[{0a http://10.0.0.11:8900} {0b https://two.example} {0c http://[fd00::1]:1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadPeersAreRefusedAndNotQuoted(t *testing.T) {
	notPEM := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(notPEM, []byte("hunter2"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, tt := range []struct{ peers, more, want string }{
		{"http://a:1", "", "entry 1: want NODE_ID=URL"},
		{"=http://a:1", "", "want NODE_ID=URL"},
		{"A=http://a:1", "", "lower-case hex"},
		{"2 = http://a:1", "", "no space"},
		{"2=http://a,3=b:8900", "", "entry 2: want a URL such as"},
		{"2=unix:/run/a.sock", "", "want a URL such as"},
		{"2=http://", "", "want a URL such as"},
		{"2=http://a;3=http://b", "", "want a URL such as"},
		{"2=http://a:0", "", "want a port"},
		{"2=http://a:65536", "", "want a port"},
		{"2=http://a/hunter2", "", "no credentials, path or query"},
		{"2=http://a?token=hunter2", "", "no credentials, path or query"},
		{"2=http://me:hunter2@a", "", "no credentials, path or query"},
		{"2=http://me:hunter2%@a", "", "want a URL such as"},
		{"“2=http://me:hunter2@a”", "", "quotation mark"},
		{"2=http://a,2=http://b", "", "entries 1 and 2"},
		{"2=http://a,3=http://A/", "", "entries 1 and 2"},
		{"02=http://a", "", "same length"},
		{strings.Repeat("2=http://a,", maxPeers+1), "", "at most 128"},
		{"2=http://a", "SANDBOX_NODE_ID=", "needs SANDBOX_NODE_ID"},
		{"2=https://a", "SANDBOX_PEERS_CA_FILE=" + notPEM, "no certificate"},
		{"2=https://a", "SANDBOX_PEERS_CA_FILE=" + notPEM + ".gone", "no such file"},
		{"2=https://a", "SANDBOX_PEERS_CA_FILE=" + t.TempDir(), "regular file"},
	} {
		environ := []string{"SANDBOX_NODE_ID=1", "SANDBOX_PEERS=" + tt.peers, tt.more}
		if _, _, err := Load(environ); err == nil || !strings.Contains(err.Error(), tt.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40s %s: got %v, want %q", tt.peers, tt.more, err, tt.want)
		}
		// The timer that ends sessions at their deadline must not fail over it.
		if _, err := LoadPlaces(environ); err != nil {
			t.Errorf("%.40s %s: LoadPlaces: %v", tt.peers, tt.more, err)
		}
	}
}
