package pod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// poolShare gives the pool one part in so many of the pod's memory. It gives none back when sessions need it.
const poolShare = 8

// settingsFile is the daemon's .env. It has the settings that only the running pod knows.
type settingsFile struct {
	*pod
	// replicas and running are the last answers of Kubernetes and of DNS. failing says that one has not answered since.
	replicas int
	running  []int
	failing  bool
	// written is the file's text.
	written string
}

// members gives the ordinals of the fleet. DNS alone would leave out a pod that is being replaced, whose
// sessions would then seem to be gone. The scale alone would leave out one that drains.
func (f *settingsFile) members(ctx context.Context) []int {
	running, dnsErr := f.set.running(ctx)
	if dnsErr == nil {
		f.running = running
	}
	members := append(slices.Clone(f.running), f.set.ordinal)
	replicas, scaleErr := f.set.replicas(ctx)
	if scaleErr != nil {
		replicas = max(f.replicas, slices.Max(members)+1)
	}
	f.replicas = replicas
	err := errors.Join(dnsErr, scaleErr)
	if err != nil && !f.failing && ctx.Err() == nil {
		f.Log.Warn("the list of peers may be out of date", "error", err)
	}
	f.failing = err != nil
	for ordinal := range replicas {
		members = append(members, ordinal)
	}
	slices.Sort(members)
	return slices.Compact(members)
}

func nodeID(ordinal int) string { return fmt.Sprintf("%02x", ordinal) }

// write brings the file up to date.
func (f *settingsFile) write(ctx context.Context) error {
	_, port, _ := net.SplitHostPort(f.Settings.Listen[0]) // Without a port the daemon refuses the list.
	var peers []string
	for _, ordinal := range f.members(ctx) {
		peers = append(peers, fmt.Sprintf("%s=http://%s-%d.%s:%s", nodeID(ordinal), f.set.name, ordinal, f.set.service, port))
	}
	text := fmt.Sprintf("SANDBOX_NODE_ID=%s\nSANDBOX_PEERS=%s\nSANDBOX_POOL_MEMORY_MB=%d\n",
		nodeID(f.set.ordinal), strings.Join(peers, ","), f.cgroups.number(".", "memory.max")/poolShare/mb)
	if text == f.written {
		return nil
	}
	file := filepath.Join(f.Settings.RunDir, ".env")
	if err := os.WriteFile(file+".new", []byte(text), 0o600); err != nil {
		return err
	}
	if err := os.Rename(file+".new", file); err != nil {
		return err
	}
	f.written = text
	return nil
}

// version changes with the file, and with the Secret, whose link the kubelet then replaces.
func (f *settingsFile) version() string {
	secret, _ := os.Readlink(filepath.Join(filepath.Dir(f.Settings.TokenFile), "..data")) // There may be no Secret.
	return f.written + secret
}

// follow has the daemon reload after each change, until ctx ends.
func (f *settingsFile) follow(ctx context.Context) {
	for loaded := f.version(); session.Sleep(ctx, pollInterval); {
		if err := f.write(ctx); err != nil {
			f.Log.Warn("write the list of peers", "error", err)
		}
		if version := f.version(); version != loaded {
			// The daemon logs a refusal, which only the next change can fix.
			if _, err := within(ctx, callTimeout, f.admin.Reload); err == nil || api.CodeOf(err) == api.CodeInvalidSettings {
				loaded = version
			}
		}
	}
}
