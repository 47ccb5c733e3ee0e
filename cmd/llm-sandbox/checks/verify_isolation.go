package checks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

func (v *verifier) limits(context.Context) Finding {
	for _, s := range v.both() {
		want := runtime.Shape{MemoryMB: s.detail.MemoryMB, CPUs: s.detail.CPUs, Pids: s.detail.MaxPids}.Limits()
		if got := s.cgroup().limits(); got != want {
			return failed("the cgroup %s has %+v, not %+v", s.cgroup(), got, want).fix("see what `llm-sandbox doctor` says of cgroups")
		}
		if len(s.cgroup().pids()) == 0 {
			return failed("the cgroup %s holds no process, so its limits bind nothing", s.cgroup())
		}
	}
	v.confined = true
	got := v.first.cgroup().limits()
	return passed("the host's cgroups have them: %d MB with gVisor's share, %g CPU and %d threads for the first",
		got.MemoryBytes>>20, float64(got.CPUQuota)/100_000, got.Threads)
}

// programs names the processes in the cgroup whose command lines hold a session's id.
func (c cgroup) programs(id string) (names []string) {
	for _, pid := range c.pids() {
		cmdline, _ := os.ReadFile("/proc/" + pid + "/cmdline") // The process may have ended.
		if args := strings.Split(string(cmdline), "\x00"); slices.Contains(args, id) {
			names = append(names, args[0])
		}
	}
	return names
}

func (v *verifier) ownSandbox(ctx context.Context) Finding {
	for _, pair := range v.pairs() {
		if strays := pair[0].cgroup().programs(pair[1].ID); len(strays) > 0 {
			v.confined = false
			return failed("the cgroup %s also holds %q of session %s", pair[0].cgroup(), strays, pair[1].ID)
		}
	}
	if _, err := v.first.output(ctx, "sleep 86401 >/dev/null 2>&1 &"); err != nil {
		return failed("%v", err)
	}
	return judged("each has its own cgroup, and one's process is hidden from the other",
		errors.Join(v.first.expectProcess(ctx, "86401", true), v.second.expectProcess(ctx, "86401", false)))
}

func (v *verifier) gVisor(ctx context.Context) Finding {
	for _, s := range v.both() {
		if !slices.Contains(s.cgroup().programs(s.ID), "runsc-sandbox") {
			return failed("the host runs no gVisor for session %s in the cgroup %s", s.ID, s.cgroup())
		}
		if _, err := s.output(ctx, "test -e /proc/gvisor/kernel_is_gvisor"); err != nil {
			return failed("%v", err)
		}
	}
	return passed("the host runs one for each, and that is the kernel which their code sees")
}

func (v *verifier) files(ctx context.Context) Finding {
	for _, pair := range v.pairs() {
		owner, other := pair[0], pair[1]
		for _, dir := range []string{api.Workspace, "/tmp"} {
			path, content := dir+"/"+owner.ID, rand.Text()
			if err := owner.WriteFile(ctx, path, []byte(content)); err != nil {
				return failed("write %s: %v", path, err)
			}
			if got, err := owner.output(ctx, "cat "+path); err != nil || got != content {
				return failed("%s did not last until the next call: read %.100q (%v)", path, got, err)
			}
			if _, err := other.ReadFile(ctx, path); api.CodeOf(err) != api.CodePathNotFound {
				return failed("%s should not exist in the other session (%v)", path, err)
			}
		}
	}
	return passed("they last from call to call, and the other session has none of them")
}

// noNetwork looks at the links and tries none, so nothing is sent even if there is one.
func (v *verifier) noNetwork(ctx context.Context) Finding {
	for _, s := range v.both() {
		links, err := s.output(ctx, "sed -n 's/^ *\\([^ ]*\\):.*/\\1/p' /proc/net/dev")
		if err != nil {
			return failed("%v", err)
		}
		if links != "lo" {
			return failed("session %s has the links %.200q", s.ID, links)
		}
	}
	return passed("the only link is the sandbox's own loopback")
}

func (v *verifier) noSecrets(ctx context.Context) Finding {
	for _, s := range v.both() {
		seen, err := s.output(ctx, "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/mounts 2>/dev/null; test ! -e /var/run/secrets")
		if err != nil {
			return failed("%v", err)
		}
		if !strings.Contains(seen, "PATH=") {
			return failed("session %s did not show its environment", s.ID)
		}
		// Whole words, or a short token would be found everywhere.
		for word := range strings.FieldsFuncSeq(seen, func(r rune) bool { return r <= ' ' }) {
			name, value, _ := strings.Cut(word, "=")
			if strings.HasPrefix(name, "LLM_SANDBOX_") || slices.Contains(v.Secrets, word) || (value != "" && slices.Contains(v.Secrets, value)) {
				return failed("session %s can see the daemon's token", s.ID).fix("take it out of the image, and change it")
			}
		}
	}
	return passed("no token is in any environment or command line, and no folder of secrets is mounted")
}

// capabilities is for the full profile, the only one whose code has any.
func (v *verifier) capabilities(ctx context.Context) Finding {
	text, err := v.first.output(ctx, "sed -n 's/^CapBnd:\t*//p' /proc/self/status")
	if err != nil {
		return failed("%v", err)
	}
	const forbidden = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_MKNOD | 1<<unix.CAP_SYS_ADMIN
	if bits, err := strconv.ParseUint(text, 16, 64); err != nil || bits&forbidden != 0 {
		return failed("session %s may have the capabilities %.20q", v.first.ID, text)
	}
	return passed("root can get none of NET_ADMIN, NET_RAW, MKNOD and SYS_ADMIN")
}

func (v *verifier) deletion(ctx context.Context) Finding {
	for _, s := range v.both() {
		if err := s.Delete(ctx); err != nil {
			return failed("%v", err)
		}
		if _, err := s.output(ctx, "true"); api.CodeOf(err) != api.CodeSessionNotFound && api.CodeOf(err) != api.CodeSessionEnded {
			return failed("session %s is still known (%v)", s.ID, err)
		}
	}
	for _, s := range v.both() {
		// The kernel removes a cgroup only once it has no process.
		for s.cgroup().exists() {
			select {
			case <-ctx.Done():
				return failed("the cgroup %s is still there", s.cgroup()).fix("run `llm-sandbox clean`, and read the daemon's log")
			case <-time.After(20 * time.Millisecond):
			}
		}
	}
	return passed("both are gone, with their processes and cgroups")
}

// fence needs a session to have rules for. That one runs no code and may reach no host.
func (v *verifier) fence(ctx context.Context) Finding {
	s, err := v.start(ctx, api.CreateRequest{Network: true, AllowHosts: []string{}, MemoryMB: 128})
	if api.CodeOf(err) == api.CodeNetworkDisabled {
		return skipped("networking is off")
	} else if err != nil {
		return failed("%v", err).fix("run `llm-sandbox doctor`, or turn networking off with SANDBOX_NETWORK=0")
	}
	denied, err := netns.CheckFence(ctx, v.Network, s.ID)
	return judged(fmt.Sprintf("the kernel's rules deny the host, IPv6 and %d ranges, cloud metadata among them", len(denied)), err)
}
