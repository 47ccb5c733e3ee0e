package e2e

import (
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

var strict = api.CreateRequest{Profile: api.ProfileStrict}

func TestStrictIsNotRoot(t *testing.T) {
	t.Parallel()
	s := start(t).Create(strict)
	s.Exec("id -u; id -G").Prints("65534\n65534\n")
	s.Exec("awk '/^Cap(Inh|Prm|Eff|Amb)/ { print $2 }' /proc/self/status | uniq").Prints("0000000000000000\n")
	s.Run("import os; print(os.getresuid(), os.getresgid())").Prints("(65534, 65534, 65534) (65534, 65534, 65534)\n")
	s.Run("import os; os.setuid(0)").Complains("PermissionError")
	s.Exec("kill -9 1").Complains("Operation not permitted")
	s.Exec("mkdir /sys/fs/cgroup/mine").Complains("mkdir")
}

func TestStrictRootIsReadOnly(t *testing.T) {
	t.Parallel()
	s := start(t).Create(strict)
	s.Exec(`awk '$2 == "/" { print substr($4, 1, 2) }' /proc/mounts`).Prints("ro\n")
	// Its mode lets anybody write, so only the mount can refuse.
	s.Exec("touch /var/tmp/new").Complains("Read-only file system")
	s.Exec(`awk '$4 ~ /^rw/ { print $2 }' /proc/mounts | while read -r at; do touch "$at/new" 2>/dev/null && echo "$at"; done | sort -u`).
		Prints("/dev/shm\n/tmp\n/workspace\n")
}

func TestStrictCannotWritePasswd(t *testing.T) {
	t.Parallel()
	s := start(t).Create(strict)
	// gVisor looks at a file's mode before its mount, so the mount shows only where the mode allows the write.
	s.Run(`open("/etc/passwd", "w")`).Complains("Permission denied")
	s.Run(`open("/var/tmp/passwd", "w")`).Complains("Read-only file system")
	s.Run(`import os; print(bool(os.statvfs("/etc/passwd").f_flag & os.ST_RDONLY))`).Prints("True\n")
}

func TestStrictDisksAreBounded(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_DISK_MB=8").Create(strict)
	for _, folder := range []string{"/workspace", "/tmp"} {
		s.Exec("head -c 7M /dev/zero > " + folder + "/filler").OK()
		s.Exec("head -c 2M /dev/zero >> " + folder + "/filler").Complains("No space left on device")
	}
	s.Exec("head -c 15M /dev/zero > /dev/shm/filler").OK()
	s.Exec("head -c 2M /dev/zero >> /dev/shm/filler").Complains("No space left on device")
	s.Run("print(1)").Prints("1\n")
	s.Exec("rm /tmp/filler filler && head -c 7M /dev/zero > filler").OK()
}

func TestStrictFileCallsHaveTheUsersRights(t *testing.T) {
	t.Parallel()
	s := start(t).Create(strict)
	s.Write("new/file", "one")
	s.Exec("stat -c %u:%g new new/file; printf ' two' >> new/file").Prints("65534:65534\n65534:65534\n")
	equal(t, "content", s.Read("new/file"), "one two")

	s.Exec("ln -s /etc/shadow link").OK()
	for _, route := range []string{"GET /files?path=/etc/shadow", "GET /files?path=link", "GET /files/list?path=/root"} {
		s.Do(route, "").Refused(403, api.CodePermissionDenied)
	}
	for _, path := range []string{"/etc/passwd", "/new/file", "/dev/file"} {
		s.Do("PUT /files", `{"path":"`+path+`","content":"x"}`).Refused(403, api.CodePermissionDenied)
	}
}

func TestStrictPythonIsIsolated(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Create(strict)
	s.Write("json.py", "raise SystemExit('shadowed')")
	s.Run("import json, sys; print(sys.flags.isolated)").Prints("1\n")
	// Isolated mode ignores PYTHONUNBUFFERED, and what was printed must be seen all the same.
	killed := s.Run("import os; print('one'); os.kill(os.getpid(), 9)").Ends(api.StatusSignaled, 137)
	equal(t, "stdout", killed.Stdout, "one\n")
	s.Run("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('plot.png')").Prints("")
}

func TestStrictLimitsSpareTheSession(t *testing.T) {
	t.Parallel()
	s := confined(t, start(t, "SANDBOX_MAX_PIDS=20"), api.CreateRequest{Profile: api.ProfileStrict, MemoryMB: 128})
	s.Run("bytearray(2 * 1024**3)").Ends(api.StatusOutOfMemory, 137)
	s.ExecFor(1, "setsid sleep 900 & sleep 900").Ends(api.StatusTimedOut, 124)
	s.Exec("pgrep -x sleep").Ends(api.StatusExited, 1)
	s.Run("import subprocess; [subprocess.Popen(['sleep', '900']) for _ in range(40)]").Complains("BlockingIOError")
	unharmed(t, s)
}
