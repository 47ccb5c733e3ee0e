package runtime

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// DiskHeld gives the bytes that a sandbox's writable layers take on the host, if that can be told.
// Their files may have no name, so it looks at those that gVisor has open.
func (r *Runtime) DiskHeld(id string) (bytes int64, known bool) {
	pids, _ := r.cgroups.of(id).pids() // With none, nothing is known.
	for _, pid := range pids {
		if bytes, known = filestoreBytes(filepath.Join("/proc", strconv.Itoa(pid), "fd")); known {
			break
		}
	}
	return bytes, known
}

// filestoreBytes adds up gVisor's files for overlays, among the links in a folder.
func filestoreBytes(fdDir string) (bytes int64, found bool) {
	fds, _ := os.ReadDir(fdDir) // The process may just have ended.
	seen := map[uint64]bool{}
	for _, fd := range fds {
		link := filepath.Join(fdDir, fd.Name())
		target, _ := os.Readlink(link)
		name := filepath.Base(target)
		if !strings.HasPrefix(name, "runsc-filestore-") && !strings.HasPrefix(name, ".gvisor.filestore.") {
			continue
		}
		var stat syscall.Stat_t
		if syscall.Stat(link, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			bytes += stat.Blocks * 512
		}
	}
	return bytes, len(seen) > 0
}
