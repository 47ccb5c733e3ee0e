package checks

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const reinstall = "install llm-sandbox again, run `make setup build` in a checkout, or check SANDBOX_LIB_DIR"

func root() Finding {
	if uid := os.Geteuid(); uid != 0 {
		return failed("this is uid %d, which can neither start sandboxes nor check all that they need", uid).fix("run it with sudo")
	}
	if ids := words("/proc/self/uid_map"); len(ids) > 0 && !slices.Equal(ids, []string{"0", "0", "4294967295"}) {
		return failed("this is root of a user namespace, where gVisor cannot set up its cgroups").fix("run on the host, or in a virtual machine")
	}
	return passed("this is root")
}

func kernel() Finding {
	release := strings.Join(words("/proc/sys/kernel/osrelease"), " ")
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return warning("Linux of the unknown release %q", release)
	}
	if slices.Compare([]int{major, minor}, []int{5, 6}) < 0 {
		return failed("Linux %s is too old for gVisor", release).fix("boot Linux 5.6 or later")
	}
	return passed("Linux %s", release)
}

func architecture() Finding {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only on a bad pointer.
	machine := unix.ByteSliceToString(name.Machine[:])
	if map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine] != runtime.GOARCH {
		return failed("this program is for %s, and the host is %s", runtime.GOARCH, machine).fix("use an amd64 or arm64 host, and the package for it")
	}
	return passed("%s", runtime.GOARCH)
}

func cgroups() Finding {
	version, enabled := "v1", words(cgroupMount, "cgroup.controllers")
	if unifiedCgroups() {
		version = "v2"
	}
	for _, controller := range []string{"memory", "cpu", "pids"} {
		dir := cgroup("").dir(controller)
		if !exists(filepath.Join(dir, "cgroup.procs")) || (version == "v2" && !slices.Contains(enabled, controller)) {
			return failed("cgroup %s has no %s controller", version, controller).fix("mount it, or boot with cgroup_enable=%s", controller)
		}
		if err := unix.Access(dir, unix.W_OK); err != nil && os.Geteuid() == 0 {
			return failed("%s: %v", dir, err).fix("mount it writable, or run outside the container")
		}
	}
	return passed("%s, with memory, cpu and pids", version)
}

// userNamespaces reads the limit from file. gVisor takes two for each sandbox.
func (d *doctor) userNamespaces(file string) Finding {
	const fix = "run `sysctl -w user.max_user_namespaces=15000`, and keep that in /etc/sysctl.d"
	var limit int
	_, _ = fmt.Sscan(strings.Join(words(file), ""), &limit) // A kernel without the file has none.
	switch {
	case limit < 2:
		return failed("the kernel allows %d, and a sandbox needs 2", limit).fix(fix)
	case limit < 2*(d.MaxSessions+d.PoolSize):
		return warning("the kernel allows %d, which may be too few for more than %d sandboxes", limit, limit/2).fix(fix)
	}
	return passed("the kernel allows %d", limit)
}

func overlayfs() Finding {
	if slices.Contains(words("/proc/filesystems"), "overlay") {
		return passed("the kernel has it")
	}
	release := strings.Join(words("/proc/sys/kernel/osrelease"), "")
	if modules, _ := filepath.Glob("/lib/modules/" + release + "/kernel/fs/overlayfs/overlay.ko*"); len(modules) > 0 {
		return passed("the kernel loads it at the first use")
	}
	return failed("the kernel has none").fix("run `modprobe overlay`, or boot a kernel that has it")
}

func (d *doctor) stateFolder() Finding {
	const move = "set SANDBOX_STATE_DIR to a folder on ext4 or XFS"
	var stat unix.Statfs_t
	dir := d.StateDir
	for dir != "/" && !exists(dir) {
		dir = filepath.Dir(dir)
	}
	if err := unix.Statfs(dir, &stat); err != nil {
		return failed("%s: %v", dir, err).fix(move)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return failed("%s is not a folder", dir).fix(move)
	}
	free := int64(stat.Bavail) * stat.Bsize >> 20
	needed := int64(d.MaxSessions) * int64(d.DiskMB)
	switch {
	case stat.Type == unix.OVERLAYFS_SUPER_MAGIC || stat.Type == unix.NFS_SUPER_MAGIC:
		return failed("%s is on overlayfs or NFS, which cannot hold a sandbox's writable layer", d.StateDir).fix(move)
	case stat.Flags&(unix.ST_RDONLY|unix.ST_NOEXEC) != 0:
		return failed("%s is mounted read-only or noexec, and gVisor runs from a copy in it", d.StateDir).fix("mount it rw,exec, or " + move)
	case free < int64(d.DiskMB):
		return failed("%s has %d MB free, less than one session's disk", d.StateDir, free).fix("free some space, or lower SANDBOX_DISK_MB")
	case stat.Type == unix.TMPFS_MAGIC:
		return warning("%s is in memory, and so are the images and the sessions' disks", d.StateDir).fix(move)
	case free < needed:
		return warning("%s has %d MB free, and %d full sessions take %d", d.StateDir, free, d.MaxSessions, needed).
			fix("free some space, or lower SANDBOX_MAX_SESSIONS or SANDBOX_DISK_MB")
	}
	return passed("%s has %d MB free", d.StateDir, free)
}

func (d *doctor) runtimeFiles() Finding {
	programs := []string{
		"llm-sandbox-guest", "llm-sandbox-runsc", "runtime/containerd-shim-runsc-v1", "runtime/runsc", "runtime/gvisor-bin/gvisor_sentry",
		"runtime/gvisor-bin/gvisor-sentry-prewarmer", "runtime/gvisor-bin/gvisor-proc-umounter", "runtime/gvisor-bin/runsc-fd-parking",
	}
	if d.privateContainerd() {
		programs = append(programs, "runtime/containerd")
	}
	missing := slices.DeleteFunc(programs, func(name string) bool { return unix.Access(filepath.Join(d.LibDir, name), unix.X_OK) == nil })
	if len(missing) > 0 {
		return failed("%s lacks %s", d.LibDir, strings.Join(missing, ", ")).fix(reinstall)
	}
	return passed("all are in %s", d.LibDir)
}

// shim says whether gVisor's shims can lower their OOM score. They start either way.
func shim() Finding {
	// Root's services get what the bounding set holds, whoever runs this.
	if mayLower, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0); mayLower != 1 {
		return passed("root lacks CAP_SYS_RESOURCE, so shims keep an ordinary OOM score")
	}
	return passed("it lowers its OOM score")
}

// hugePages says whether gVisor will put a sandbox's memory in huge pages, by the kernel's settings in dir.
func hugePages(dir string) Finding {
	isOneOf := func(setting string, values ...string) bool {
		chosen := words(dir, setting)
		return slices.ContainsFunc(values, func(value string) bool { return slices.Contains(chosen, "["+value+"]") })
	}
	switch {
	case !exists(dir):
		return passed("the kernel has none")
	case isOneOf("shmem_enabled", "always", "within_size", "force"),
		isOneOf("shmem_enabled", "advise") && isOneOf("defrag", "always", "defer", "never"):
		return passed("sandboxes use them")
	}
	return passed("off; for fewer page faults, set shmem_enabled to advise and defrag to defer in %s", dir)
}
