package e2e

import (
	"os"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestRootHasNoPrivileges(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	contains(t, "the kernel's release", s.Exec("uname -r").OK().Stdout, "gvisor")
	s.Exec("id -u; touch /usr/bin/new /new").Prints("0\n")
	s.Exec("awk '/^Cap(Inh|Prm|Eff|Bnd)/ { print $2 }' /proc/self/status | uniq").Prints("0000000000000000\n")
	s.Run("import ctypes; PR_GET_NO_NEW_PRIVS = 39; print(ctypes.CDLL(None).prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0))").Prints("1\n")
	s.Exec("chown 1 /new").Complains("Operation not permitted")
	// It takes no capability to make a user namespace, so only the seccomp profile can refuse this.
	s.Exec("unshare --user true").Complains("Operation not permitted")
	s.Exec(": >> /proc/1/exe").Complains("/proc/1/exe")
}

func TestLoopbackOnly(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	s.Run(`
import socket
print([name for _, name in socket.if_nameindex()])
server = socket.create_server(("127.0.0.1", 8000))
for name in "localhost", socket.gethostname():
    print(socket.gethostbyname(name).startswith("127."))
socket.create_connection(("localhost", 8000))
`).Prints("['lo']\nTrue\nTrue\n")
	// That loopback is the sandbox's own, so the daemon is not on it. 7 is "could not connect".
	s.Exec("curl -sS http://"+d.Address+"/healthz").Ends(api.StatusExited, 7)
}

func TestNothingOfTheHost(t *testing.T) {
	t.Parallel()
	d := start(t, "AWS_SECRET_ACCESS_KEY=of-the-host", "KUBERNETES_SERVICE_HOST=of-the-host")
	s := d.Session()
	seen := s.Exec("env; cat /proc/1/environ /proc/1/cmdline").Stdout + s.Run("import os; print(os.environ)").OK().Stdout
	contains(t, "the environment", seen, "PATH=")
	lacks(t, "the environment", seen, d.Token, d.Dir, "of-the-host", "AWS_", "KUBERNETES_")
	s.Exec("test ! -e /var/run/secrets").OK()

	hostname, err := os.Hostname()
	check(t, err)
	hosts, err := os.ReadFile("/etc/hosts")
	check(t, err)
	if s.Read("/etc/hosts") == string(hosts) || s.Exec("uname -n").Stdout == hostname+"\n" {
		t.Error("the sandbox has the host's name or its /etc/hosts")
	}
}

func TestHostLimits(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_MEMORY_MB=1024", "SANDBOX_MAX_CPUS=1.5")
	const gVisorShareMB = 128
	for body, want := range map[string]api.CreateRequest{
		`{}`:                               {MemoryMB: 512, CPUs: 1},
		`{"memory_mb":"300","cpus":0.5}`:   {MemoryMB: 300, CPUs: 0.5},
		`{"memory_mb":999999,"cpus":9999}`: {MemoryMB: 1024, CPUs: 1.5},
		`{"memory_mb":1,"cpus":0.001}`:     {MemoryMB: 64, CPUs: 0.1},
	} {
		var created api.Created
		d.Do("POST /sessions", body).OK(&created)
		s := d.Attach(created.SessionID)
		s.Exec("true").OK()
		got, wantMB := s.Limits(), int64(want.MemoryMB)
		if got.MemoryMB < wantMB || got.MemoryMB > wantMB+gVisorShareMB || got.CPUs != want.CPUs || got.MaySwap || got.Pids == 0 {
			t.Errorf("%s: the cgroup has %+v, want %d MB, %g CPUs, no swap and a bound on processes", body, got, wantMB, want.CPUs)
		}
	}
}

func TestProcessLimit(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_MAX_PIDS=20").Session()
	s.Run(`
import subprocess
children = []
try:
    for _ in range(40):
        children.append(subprocess.Popen(["sleep", "600"]))
except BlockingIOError:
    print(10 < len(children) < 20)
for child in children:
    child.kill()
    child.wait()
`).Prints("True\n")
	s.Exec("true").OK()
}
