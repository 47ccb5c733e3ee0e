package runtime

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Traces gives the id of every sandbox of which anything exists on the host,
// and whether that includes its record. A root with no record needs no finding:
// containerd collects it.
func (r *Runtime) Traces(ctx context.Context) (recorded map[string]bool, err error) {
	own, err := r.containers(ctx)
	if err != nil {
		return nil, err
	}
	recorded = map[string]bool{}
	found := r.cgroups.ids()
	for _, parent := range []string{r.sandboxesDir(), r.disksDir(), r.checkpointsDir()} {
		folders, _ := os.ReadDir(parent) // One that is missing holds nothing.
		for _, folder := range folders {
			found = append(found, folder.Name())
		}
	}
	for _, args := range r.helpers() {
		if _, rest, ok := bytes.Cut(args, []byte("\x00-id\x00")); ok {
			id, _, _ := bytes.Cut(rest, []byte{0})
			found = append(found, string(id))
		}
	}
	for _, id := range found {
		if api.ValidSessionID(id) {
			recorded[id] = false
		}
	}
	for _, c := range own {
		recorded[c.ID] = true
	}
	return recorded, nil
}

// ids gives the sandboxes that have a cgroup.
func (h hierarchy) ids() []string {
	pattern := h.of("*")
	before, after, _ := strings.Cut(filepath.Base(pattern.path), "*")
	var ids []string
	for _, dir := range pattern.dirs() {
		ids = append(ids, strings.TrimSuffix(strings.TrimPrefix(filepath.Base(dir), before), after))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// PruneReleases removes the releases that nothing runs from any more.
func (r *Runtime) PruneReleases(ctx context.Context) error {
	own, err := r.containers(ctx)
	if err != nil {
		return err
	}
	used := map[string]bool{r.release: true}
	for _, c := range own {
		used[c.Labels[releaseLabel]] = true
	}
	// After the containers, because a checkpoint is written while its source's exists.
	stored, err := r.Checkpoints()
	if err != nil {
		return err
	}
	for _, s := range stored {
		c, err := r.ReadCheckpoint(s.Name)
		if err == nil {
			used[c.Release] = true
		} else if !errors.Is(err, ErrDamaged) && !errors.Is(err, os.ErrNotExist) {
			return nil // There is no telling which release it needs.
		}
	}
	releases, err := os.ReadDir(r.releasesDir())
	for _, release := range releases {
		if !used[release.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(r.releasesDir(), release.Name())))
		}
	}
	return err
}
