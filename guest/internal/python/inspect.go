package python

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/client"
)

// processState is what the kernel says of a client or a fork server.
type processState struct {
	pid, parent, group int
	// inherited is all that a child gets from its parent and a spare cannot take over: the
	// user, capabilities, session, priority, CPUs, limits and ignored signals. A job that a shell
	// starts with & ignores SIGINT, so it gets a plain Python, and $! is the script's own pid.
	inherited string
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // The process may have gone.
	return string(text)
}

func inspect(pid int) processState {
	state := processState{pid: pid}
	text := procFile(pid, "stat")
	const parent, group, session, nice = 1, 2, 3, 16 // Fields after the name.
	stat := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(stat) <= nice {
		return state
	}
	state.parent, _ = strconv.Atoi(stat[parent])
	state.group, _ = strconv.Atoi(stat[group])
	var cpus unix.CPUSet
	_ = unix.SchedGetaffinity(pid, &cpus)
	state.inherited = fmt.Sprintln(stat[session], stat[nice], cpus, procFile(pid, "limits"))
	for line := range strings.Lines(procFile(pid, "status")) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); name {
		case "Uid", "Gid", "Groups", "CapPrm", "CapEff", "NoNewPrivs", "Seccomp", "TracerPid":
			state.inherited += line
		case "SigIgn":
			// Python ignores these two by itself.
			ignored, _ := strconv.ParseUint(value, 16, 64)
			state.inherited += fmt.Sprintln(ignored &^ (1<<(syscall.SIGPIPE-1) | 1<<(syscall.SIGXFSZ-1)))
		}
	}
	return state
}

// replaceable reports whether a spare can take a client's place. It would get no further
// descriptors. And a group that is named after the client is there to be signalled, which
// would reach the script twice: once by itself, and once through the client.
func (s processState) replaceable() bool {
	fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.pid))
	return len(fds) == client.FDs && s.group != 0 && (s.group != s.pid || s.parent == os.Getpid())
}

// groupSender gives the parent's pid if that is timeout(1), which sends each signal to its child and then to its group.
func (s processState) groupSender() int {
	if s.parent != s.group || procFile(s.parent, "comm") != "timeout\n" {
		return 0
	}
	// The arguments of its command are the client's too.
	options := strings.Split(strings.TrimSuffix(procFile(s.parent, "cmdline"), procFile(s.pid, "cmdline")), "\x00")
	if slices.ContainsFunc(options, func(option string) bool { return strings.HasPrefix(option, "-f") || strings.HasPrefix(option, "--f") }) {
		return 0 // --foreground
	}
	return s.parent
}
