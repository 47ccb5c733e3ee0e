package harness

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// lane is a containerd that is bound to one CPU, as are the sandboxes that it starts.
type lane struct {
	Containerd
	tests int
}

var lanes struct {
	sync.Mutex
	all []*lane
}

// OneCPU gives the setting for a daemon whose sandboxes stay on the least used of the host's CPUs.
// They then take about a third less CPU time, since gVisor neither spins nor wakes another CPU at
// each system call. It is for tests of what programs give, and not of races, limits or deadlines.
// The daemon's Containerd is then not the one that it uses.
func OneCPU(t testing.TB) string {
	t.Helper()
	Require(t)
	lanes.Lock()
	defer lanes.Unlock()
	if lanes.all == nil {
		var allowed unix.CPUSet
		check(t, unix.SchedGetaffinity(0, &allowed))
		for cpu := 0; len(lanes.all) < allowed.Count(); cpu++ {
			if name := strconv.Itoa(cpu); allowed.IsSet(cpu) {
				lanes.all = append(lanes.all, &lane{Containerd: Containerd{dir: filepath.Join(root, "c"+name), cpu: name}})
			}
		}
	}
	l := slices.MinFunc(lanes.all, func(a, b *lane) int { return cmp.Compare(a.tests, b.tests) })
	if l.process == nil {
		check(t, l.startWithImage())
	}
	l.tests++
	t.Cleanup(func() {
		lanes.Lock()
		defer lanes.Unlock()
		l.tests--
	})
	return "SANDBOX_CONTAINERD_ADDRESS=" + l.Address()
}

// checkAllEmpty is checkEmpty for each containerd of the run.
func checkAllEmpty() error {
	err := shared.checkEmpty()
	lanes.Lock()
	defer lanes.Unlock()
	for _, l := range lanes.all {
		err = errors.Join(err, l.checkEmpty())
	}
	return err
}
