package checks

import (
	"errors"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// serviceProgram is the one that the units start.
const serviceProgram = "/usr/libexec/llm-sandbox/llm-sandbox"

// labelOf gives the SELinux label of a file, or nothing if it is missing.
func labelOf(file string) string {
	label := make([]byte, 256)
	n, err := unix.Getxattr(file, "security.selinux", label)
	if errors.Is(err, unix.ENOENT) {
		return ""
	} else if err != nil {
		return "nothing"
	}
	return unix.ByteSliceToString(label[:n])
}

// tryRing does what runsc does at each start. It works without an io_uring, but not with one that it cannot stat.
func tryRing() error {
	var params [120]byte                                                                            // struct io_uring_params
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0) //nolint:gosec // Package unix has no wrapper.
	if errno != 0 {
		return nil
	}
	defer unix.Close(int(ring))
	return unix.Fstat(int(ring), new(unix.Stat_t))
}

// tryExecutableMemory maps memory for code that is in no file, as gVisor does for a sandbox's processes.
func tryExecutableMemory() error {
	memory, err := unix.Mmap(-1, 0, unix.Getpagesize(), unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	return unix.Munmap(memory)
}

// seLinux judges the label of serviceProgram, and the outcomes of tryRing and tryExecutableMemory.
// With any other type than bin_t, the service stays in systemd's own domain, which may not start
// sandboxes. The programs that the service starts in turn need no label.
func seLinux(enforce []string, label string, ring, memory error) Finding {
	switch {
	case len(enforce) == 0:
		return passed("it is off")
	case enforce[0] == "0":
		return passed("it is permissive")
	case ring != nil:
		return failed("it is enforcing, and its policy lets gVisor create an io_uring but not use it: %v", ring).
			fix("run `sysctl -w kernel.io_uring_disabled=2`, and keep that in /etc/sysctl.d")
	case memory != nil:
		return failed("it is enforcing, and its policy denies gVisor executable memory: %v", memory).
			fix("run `setsebool -P allow_execmem on`, or with Red Hat's policy `setsebool -P deny_execmem off`")
	case label == "":
		return passed("it is enforcing, and the service is not installed")
	case !strings.Contains(label, ":bin_t"):
		return failed("it is enforcing, and %s is labelled %s, not bin_t", serviceProgram, label).
			fix("run `restorecon -R %s`, and `systemctl restart llm-sandbox llm-sandbox-containerd`", filepath.Dir(serviceProgram))
	}
	return passed("it is enforcing, and the service's program is labelled bin_t")
}
