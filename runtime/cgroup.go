package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	// CgroupParent holds the sandboxes' cgroups, or Slice does under systemd.
	CgroupParent = "llm-sandbox"
	// Slice has no dash in its name, because systemd nests a slice at each one.
	Slice = "llmsandbox.slice"
	// scopeTimeout is how long systemd has to end a scope that is empty.
	scopeTimeout = 5 * time.Second
)

// hierarchy knows where the host keeps the cgroups of one daemon's sandboxes.
type hierarchy struct {
	mount  string
	prefix string
	v2     bool
	// systemd says that each sandbox is a scope. runsc can do that on v2 alone.
	systemd bool
}

func newHierarchy(owner string) hierarchy {
	var stat unix.Statfs_t
	v2 := unix.Statfs(cgroupMount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
	_, err := os.Stat("/run/systemd/system")
	return hierarchy{mount: cgroupMount, prefix: "llmsbx-" + owner, v2: v2, systemd: v2 && err == nil}
}

// specPath is the cgroup of a sandbox as an OCI spec names it.
func (h hierarchy) specPath(id string) string {
	if h.systemd {
		return Slice + ":" + h.prefix + ":" + id
	}
	return "/" + h.of(id).path
}

// of escapes the id, so that none leads to another cgroup.
func (h hierarchy) of(id string) cgroup { return h.named(url.PathEscape(id)) }

func (h hierarchy) named(name string) cgroup {
	if h.systemd {
		return cgroup{h, Slice + "/" + h.prefix + "-" + name + ".scope"}
	}
	return cgroup{h, CgroupParent + "/" + h.prefix + "-" + name}
}

// cgroup is the host's cgroup of one sandbox. It may not exist.
type cgroup struct {
	hierarchy
	path string
}

// file locates a control file, whose name begins with its controller's.
func (c cgroup) file(name string) string {
	if c.v2 {
		return filepath.Join(c.mount, c.path, name)
	}
	controller, _, _ := strings.Cut(name, ".")
	if controller == "cgroup" {
		controller = "memory"
	}
	return filepath.Join(c.mount, controller, c.path, name)
}

// pick chooses between the names that the two versions have for one thing.
func (c cgroup) pick(v1, v2 string) string {
	if c.v2 {
		return v2
	}
	return v1
}

// fields reads a control file. One that is missing has none.
func (c cgroup) fields(name string) []string {
	text, _ := os.ReadFile(c.file(name))
	return strings.Fields(string(text))
}

// table reads a control file of names and numbers.
func (c cgroup) table(name string) map[string]int64 {
	table := map[string]int64{}
	for fields := c.fields(name); len(fields) >= 2; fields = fields[2:] {
		table[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64)
	}
	return table
}

func (c cgroup) write(name, value string) error {
	f, err := os.OpenFile(c.file(name), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

func (c cgroup) pids() (pids []int, err error) {
	text, err := os.ReadFile(c.file("cgroup.procs"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) {
		return nil, nil
	}
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// kill returns when every process in the cgroup has been sent SIGKILL, after
// which none runs its own code again.
func (c cgroup) kill() (err error) {
	if !c.v2 || c.write("cgroup.kill", "1") != nil {
		err = c.killEach()
	}
	if err == nil {
		// Dying takes CPU time too, and nothing else can use it now.
		_ = c.write(c.pick("cpu.cfs_quota_us", "cpu.max"), c.pick("-1", "max"))
		_ = c.weigh(defaultWeight)
	}
	return err
}

func (c cgroup) killEach() error {
	// One that is being killed cannot fork, so this ends.
	for killed := map[int]bool{}; ; {
		pids, err := c.pids()
		pids = slices.DeleteFunc(pids, func(pid int) bool { return killed[pid] })
		for _, pid := range pids {
			killed[pid] = true
			if failure := syscall.Kill(pid, syscall.SIGKILL); failure != nil && !errors.Is(failure, syscall.ESRCH) {
				err = fmt.Errorf("kill process %d of cgroup %s: %w", pid, c.path, failure)
			}
		}
		if err != nil || len(pids) == 0 {
			return err
		}
	}
}

// empty kills every process in the cgroup, and waits until they are gone.
func (c cgroup) empty() error {
	deadline := time.Now().Add(stepTimeout)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		pids, err := c.pids()
		if len(pids) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d processes of cgroup %s outlive SIGKILL", len(pids), c.path)
		}
		if err := c.kill(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// dirs gives the folders that exist of the cgroup: on v1, one for each controller.
func (c cgroup) dirs() []string {
	dirs, _ := filepath.Glob(filepath.Join(c.mount, c.pick("*", ""), c.path)) // The pattern is well-formed.
	return dirs
}

// remove deletes the cgroup. It stays busy for a moment after it has ceased to
// list a process that is exiting.
func (c cgroup) remove() error {
	// systemd ends a scope, and removes its cgroup, when it reads there that it is
	// empty. If the cgroup has gone before that, the scope stays for good.
	for began := time.Now(); c.systemd && len(c.dirs()) > 0 && time.Since(began) < scopeTimeout; {
		time.Sleep(5 * time.Millisecond)
	}
	deadline := time.Now().Add(stepTimeout)
	for _, dir := range c.dirs() {
		err := os.Remove(dir)
		for errors.Is(err, syscall.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
			err = os.Remove(dir)
		}
		if ignoreMissing(err) != nil {
			return err
		}
	}
	return nil
}
