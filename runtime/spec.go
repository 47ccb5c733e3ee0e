package runtime

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Shape is what is fixed when a sandbox boots.
type Shape struct {
	MemoryMB int     `json:"memory_mb"`
	CPUs     float64 `json:"cpus"`
	DiskMB   int     `json:"disk_mb"`
	Pids     int     `json:"pids"`
	// Strict runs code as an ordinary user, on a read-only root.
	Strict bool `json:"strict,omitempty"`
	// Full gives root the capabilities of files and users, and lets setuid programs work.
	Full bool `json:"full,omitempty"`
	// User takes the place of the image's USER as the default of calls, with Full.
	User string `json:"user,omitempty"`
	// Network gives the sandbox whatever link Start's caller puts in its namespace.
	Network bool `json:"network,omitempty"`
	// Preload names the packages of the warm Python, with spaces between.
	Preload string `json:"preload,omitempty"`
	// Datasets has the data sets that are mounted, each as NAME/VERSION, sorted by name and with spaces between.
	Datasets string `json:"datasets,omitempty"`
}

const (
	// scratchMB has room for the largest script that a default request holds.
	scratchMB = 64
	// strictShmMB is for the locks and queues of multiprocessing.
	strictShmMB = 16
	openFiles   = 4096

	hostname  = "sandbox"
	hostsFile = "127.0.0.1\tlocalhost\n127.0.0.1\t" + hostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n"
)

// places are the host's paths that a spec refers to.
type places struct {
	dir, linkDir, disk, release, datasets, cgroup string
}

// ociSpec is all that a sandbox is given.
func ociSpec(shape Shape, image Image, at places) *specs.Spec {
	told := link.Boot{MaxPids: shape.Pids, MemoryMB: shape.MemoryMB, Strict: shape.Strict, Preload: strings.Fields(shape.Preload)}
	if shape.Full {
		told.Full, told.User, told.DefaultUser = true, image.User, shape.User
	}
	boot, _ := json.Marshal(told) // It holds only plain values.
	limits := shape.Limits()
	spec := &specs.Spec{
		Version:  specs.Version,
		Hostname: hostname,
		Root:     &specs.Root{Path: "rootfs", Readonly: shape.Strict},
		Process: &specs.Process{
			Args:            []string{link.GuestPath, string(boot)},
			Env:             environment(shape, image),
			Cwd:             "/",
			Capabilities:    guestCapabilities(shape),
			NoNewPrivileges: !shape.Full,
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: openFiles, Hard: openFiles},
				{Type: "RLIMIT_CORE"},
			},
		},
		Mounts: mounts(shape, at),
		// Without this the shim waits five seconds for a sandbox to join.
		Annotations: map[string]string{"io.kubernetes.cri.container-type": "sandbox"},
		Linux: &specs.Linux{
			CgroupsPath: at.cgroup,
			Resources: &specs.LinuxResources{
				// Swap counts memory and swap together, so this allows none.
				Memory: &specs.LinuxMemory{Limit: &limits.MemoryBytes, Swap: &limits.MemoryBytes},
				CPU:    &specs.LinuxCPU{Quota: &limits.CPUQuota, Period: new(uint64(cpuPeriod))},
				Pids:   &specs.LinuxPids{Limit: &limits.Threads},
			},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.MountNamespace}, {Type: specs.NetworkNamespace},
			},
		},
	}
	spec.Linux.Seccomp = seccompProfile(spec)
	return spec
}

// guestCapabilities are gVisor's, and give nothing on the host.
func guestCapabilities(shape Shape) *specs.LinuxCapabilities {
	var allowed []string
	switch {
	case shape.Strict: // To start and end the calls of another user. Those calls have none.
		allowed = []string{"CAP_KILL", "CAP_SETGID", "CAP_SETUID"}
	case shape.Full: // Nothing that reaches the network's set-up, raw packets, devices or mounts.
		allowed = []string{
			"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
			"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
		}
	}
	return &specs.LinuxCapabilities{Bounding: allowed, Effective: allowed, Permitted: allowed}
}

// seccompProfile is containerd's default, but for clone3: the guest needs it to
// start each call in a cgroup.
func seccompProfile(spec *specs.Spec) *specs.LinuxSeccomp {
	profile := seccomp.DefaultProfile(spec)
	for i, rule := range profile.Syscalls {
		if slices.Equal(rule.Names, []string{"clone3"}) {
			profile.Syscalls[i] = specs.LinuxSyscall{Names: rule.Names, Action: specs.ActAllow}
		}
	}
	return profile
}

func mounts(shape Shape, at places) []specs.Mount {
	kernel := func(where, fsType string, options ...string) specs.Mount {
		return specs.Mount{Destination: where, Type: fsType, Source: fsType, Options: append([]string{"nosuid", "noexec"}, options...)}
	}
	readOnly := func(where, source string) specs.Mount {
		return specs.Mount{Destination: where, Type: "bind", Source: source, Options: []string{"bind", "ro", "nosuid", "nodev"}}
	}
	size := func(megabytes int) string { return fmt.Sprintf("size=%dm", megabytes) }
	all := []specs.Mount{
		kernel("/proc", "proc", "nodev"),
		kernel("/dev", "tmpfs", "ro"), // It ignores size=. Devices work all the same.
		kernel("/dev/pts", "devpts", "newinstance", "ptmxmode=0666", "mode=0620"),
		kernel("/sys", "sysfs", "nodev", "ro"),
		kernel("/sys/fs/cgroup", "cgroup", "nodev"),
		kernel(link.ScratchDir, "tmpfs", "nodev", "mode=755", size(scratchMB)),
		readOnly(link.GuestPath, filepath.Join(at.release, guestProgram)),
		readOnly(link.SocketDir, at.linkDir),
		readOnly("/etc/hosts", filepath.Join(at.dir, "hosts")),
		readOnly("/etc/resolv.conf", filepath.Join(at.dir, "resolv.conf")),
	}
	for _, ref := range shape.DatasetRefs() {
		all = append(all, readOnly(dataDir+datasetName(ref), filepath.Join(at.datasets, ref)))
	}
	if !shape.Strict {
		return append(all,
			kernel("/dev/shm", "tmpfs", "nodev", "mode=1777", size(shape.MemoryMB/4)), // It counts as memory.
			// runsc covers an empty /tmp with a tmpfs that has no bound. This keeps it on the disk.
			kernel("/tmp/.keep", "tmpfs", "ro", "size=4k"),
			// gVisor's own is the same in all copies of a template.
			readOnly("/proc/sys/kernel/random/boot_id", filepath.Join(at.dir, "boot_id")),
		)
	}
	for _, dir := range strictDirs {
		all = append(all, specs.Mount{Destination: dir, Type: "bind", Source: at.disk + dir, Options: []string{"bind", "rw", "nosuid", "nodev"}})
	}
	return append(all, kernel("/dev/shm", "tmpfs", "nodev", "mode=1777", size(min(shape.MemoryMB/4, strictShmMB))))
}

// bootID is a UUID that outlasts a hibernation, and does not give away the sandbox's id.
func bootID(id string) string {
	b := sha256.Sum256([]byte("boot_id " + id))
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // its version and variant
	return fmt.Sprintf("%x-%x-%x-%x-%x\n", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// DiskBytes is the most that a sandbox of this shape can write.
func (s Shape) DiskBytes() int64 {
	if s.Strict {
		return int64(len(strictDirs)*s.DiskMB) * mb
	}
	return int64(s.DiskMB) * mb
}

// strictDirs are writable in the strict profile. A read-only root has no
// overlay, so each is an empty folder of the host with an overlay of its own.
// The sandbox's writes reach the host only as that overlay's one file.
var strictDirs = []string{api.Workspace, "/tmp"}

// environment is the image's, over defaults that suit a sandbox.
func environment(shape Shape, image Image) []string {
	threads := strconv.Itoa(int(math.Ceil(shape.CPUs)))
	env := map[string]string{
		"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME": "/root",
		"LANG": "C.UTF-8",
		// What a script has printed must be seen if it is killed.
		"PYTHONUNBUFFERED": "1",
		// Python trusts a .pyc if size and second agree, so it can miss a quick edit.
		"PYTHONDONTWRITEBYTECODE": "1",
		// gVisor shows at least two CPUs, whatever the quota.
		"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "NUMEXPR_NUM_THREADS": threads,
	}
	for _, pair := range image.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	if shape.Strict {
		env["HOME"] = "/tmp"
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// runscFlags are the settings of gVisor for one sandbox.
func runscFlags(shape Shape, disk string, systemd bool) map[string]string {
	// The overlay's file has no name in disk. With "self" it lies in the sandbox's
	// own tree, hidden under a name that a fork does not share.
	overlaid, medium := "root", "dir="+disk
	if strings.ContainsAny(disk, ":,") {
		medium = "self" // The flag has no way to quote these.
	}
	if shape.Strict {
		overlaid = "all"
	}
	network := "none"
	if shape.Network {
		network = "sandbox"
	}
	flags := map[string]string{
		"platform":           "systrap",
		"network":            network,
		"overlay2":           fmt.Sprintf("%s:%s,size=%dm", overlaid, medium, shape.DiskMB),
		"oci-seccomp":        "true",
		"gvisor-marker-file": "true",
		"systemd-cgroup":     strconv.FormatBool(systemd),
		// The link's socket is the only one in a sandbox's mounts. A data set cannot hold one.
		"host-uds":          "open",
		"in-sandbox-cgroup": "v2",
		// Otherwise `kill -9 1` ends the sandbox.
		"signal-unkillable-policy": "linux",
		// The default is a shared namespace, whose mount nobody would remove.
		"gofer-network-namespace": "new",
	}
	if shape.Full {
		flags["allow-suid"] = "true"
	}
	return flags
}
