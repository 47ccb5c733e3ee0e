package session

import (
	"strings"
	"testing"
)

// formatOne is a record as daemons have stored it. Every later release must read all of it.
const formatOne = `{"version":1,` +
	`"shape":{"memory_mb":512,"cpus":0.5,"disk_mb":256,"pids":256,"strict":true,"network":true,"preload":"numpy pandas"},` +
	`"image":{"name":"docker.io/library/a:1","digest":"sha256:d","layers":"sha256:l","env":["A=1"]},` +
	`"lease":{"created_at":"2026-01-02T03:04:05Z","expires_at":"2026-01-02T03:19:05Z","image":"a:1","allow_hosts":[],` +
	`"env":{"B":"2"},"labels":{"c":"3"},"renew_for":900000000000,"mark":{"key":"k","request":"r"}}}`

// formatTwo adds an owner.
var formatTwo = strings.NewReplacer(`"version":1`, `"version":2`, `"lease":{`, `"lease":{"owner":"0123456789abcdef",`).Replace(formatOne)

func TestStoredRecordsOpenWhole(t *testing.T) {
	for _, stored := range []string{formatOne, formatTwo} {
		r, err := ParseRecord([]byte(stored))
		if err != nil {
			t.Fatal(err)
		}
		var sb Session
		sb.Shape, sb.Image = r.Shape, r.Image
		if got := string(sb.record(r.Lease)); got != stored {
			t.Errorf("read and written again:\n got %s\nwant %s", got, stored)
		}
	}
	if _, err := ParseRecord([]byte(`{"version":3}`)); err == nil || !strings.Contains(err.Error(), "format 3") {
		t.Errorf("a later format gives %v", err)
	}
}
