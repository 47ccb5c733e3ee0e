package harness

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
)

// CheckNoLeaks waits until nothing of any sandbox of this daemon is left on the host. It waits
// because cleaning may run on after a DELETE has been answered.
func (d *Daemon) CheckNoLeaks() {
	d.t.Helper()
	var traces []string
	var err error
	if !poll(Patience, func() bool {
		traces, err = d.Traces()
		return err != nil || len(traces) == 0
	}) {
		d.t.Fatalf("leaked:\n%s", strings.Join(traces, "\n"))
	}
	check(d.t, err)
}

// Traces lists what this daemon's sandboxes hold, as the host sees it and without asking the
// daemon. Each line starts with its kind: container, snapshot, cgroup, folder, checkpoint, pin,
// disk, process, mount, lease, result, link, rule or flow. A test must delete the snapshots that it makes.
func (d *Daemon) Traces() ([]string, error) {
	var traces []string
	add := func(kind string, names ...string) {
		for _, name := range names {
			traces = append(traces, fmt.Sprintf("%s %.300s", kind, name))
		}
	}
	ids := d.sessionIDs()
	mentionsSession := func(text string) bool {
		return slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(text, id) })
	}

	held, err := d.inventory()
	if err != nil {
		return nil, fmt.Errorf("ask containerd: %w", err)
	}
	for id, owner := range held.owners {
		if owner == d.StateDir {
			ids = append(ids, id)
			add("container", id)
		}
	}
	for _, key := range held.snapshots {
		if mentionsSession(key) {
			add("snapshot", key)
		}
	}
	add("cgroup", cgroupsOf(d.StateDir, "*")...)
	add("folder", glob(d.RunDir, "sandboxes", "*")...)
	add("checkpoint", glob(d.StateDir, "snapshots", "*")...)
	add("disk", glob(d.StateDir, "disks", "*")...)
	pins, err := d.pins()
	if err != nil {
		return nil, fmt.Errorf("ask containerd: %w", err)
	}
	// A template that is whole belongs to no sandbox, and neither does its pin.
	add("checkpoint", glob(d.StateDir, "templates", "*.partial")...)
	add("pin", slices.DeleteFunc(pins, func(pin string) bool {
		return slices.ContainsFunc(d.Templates(), func(dir string) bool { return strings.HasSuffix(pin, filepath.Base(dir)) })
	})...)
	for _, process := range glob("/proc", "[0-9]*") {
		command := strings.ReplaceAll(readText(process, "cmdline"), "\x00", " ")
		program, _ := os.Readlink(process + "/exe") // it may have ended since
		if mentionsSession(command) || strings.HasPrefix(program, d.StateDir+"/runtimes/") {
			add("process", filepath.Base(process)+" "+command)
		}
	}
	for mount := range strings.Lines(readText("/proc/self/mountinfo")) {
		isGateway := d.host != nil && strings.Contains(mount, " "+d.gatewayPin()+" ") // it outlives sessions
		if !isGateway && (mentionsSession(mount) || strings.Contains(mount, d.StateDir+"/")) {
			add("mount", strings.TrimSpace(mount))
		}
	}
	err = d.networkTraces(add)
	return traces, err
}

// neverStarted is true in a test of a start that fails.
func (d *Daemon) neverStarted() bool {
	_, err := os.Stat(d.containerdAddress())
	return errors.Is(err, os.ErrNotExist) && len(d.sessionIDs()) == 0
}

func (d *Daemon) inventory() (inventory, error) {
	if d.neverStarted() {
		return inventory{}, nil
	}
	return inspect(d.containerdAddress())
}

// pins gives the leases by which this daemon's checkpoints keep their images in containerd.
func (d *Daemon) pins() (ids []string, err error) {
	if d.neverStarted() {
		return nil, nil
	}
	owner := sha256.Sum256([]byte(d.StateDir))
	err = withContainerd(d.containerdAddress(), func(ctx context.Context, c *containerd.Client) error {
		all, err := c.LeasesService().List(ctx)
		for _, lease := range all {
			if strings.HasPrefix(lease.ID, fmt.Sprintf("llmsbx-%x-", owner[:4])) {
				ids = append(ids, lease.ID)
			}
		}
		return err
	})
	return ids, err
}

func glob(pattern ...string) []string {
	matches, _ := filepath.Glob(filepath.Join(pattern...)) // only a malformed pattern fails
	return matches
}
