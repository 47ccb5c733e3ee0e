package runtime

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Traces gives the id of every sandbox of which anything exists on the host,
// and whether that includes its record. A root with no record needs no finding
// unless it is mounted: containerd collects it.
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
	for _, args := range r.helpers("-id") {
		if at := slices.Index(args, "-id") + 1; at < len(args) {
			found = append(found, args[at])
		}
	}
	for _, bundle := range r.bundles("*") {
		// Other daemons may share containerd. Each has its own copy of the shim.
		if shim, _ := os.ReadFile(filepath.Join(bundle, "shim-binary-path")); strings.HasPrefix(string(shim), r.releasesDir()+"/") {
			found = append(found, filepath.Base(bundle))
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

// bundles gives containerd's folders for the tasks that match a pattern. Roots are
// mounted in them. containerd does not say where they are, but its socket lies
// in its state folder, or beside it.
func (r *Runtime) bundles(pattern string) (found []string) {
	for _, state := range []string{".", "*"} {
		// Only a malformed pattern is an error.
		matches, _ := filepath.Glob(filepath.Join(filepath.Dir(r.config.Address), state, "io.containerd.runtime.v2.task", Namespace, pattern))
		found = append(found, matches...)
	}
	return found
}

// helpers gives the arguments of each process that runs from a release and has that
// argument. With a sandbox's id, those are its shim and any runsc that works on it.
func (r *Runtime) helpers(argument string) map[int][]string {
	found := map[int][]string{}
	releases, err := filepath.EvalSymlinks(r.releasesDir())
	if err != nil {
		return nil
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well-formed.
	for _, dir := range dirs {
		// A command line can claim anything; the program's path cannot.
		if program, _ := os.Readlink(dir + "/exe"); strings.HasPrefix(program, releases+"/") {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			line, _ := os.ReadFile(dir + "/cmdline")
			if args := strings.Split(string(line), "\x00"); slices.Contains(args, argument) {
				found[pid] = args
			}
		}
	}
	return found
}

// ids gives the sandboxes that have a cgroup.
func (h hierarchy) ids() []string {
	pattern := h.named("*")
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
