package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// checklist is what doctor, smoke and verify print with --json.
type checklist struct {
	OK     bool
	Checks []struct{ Name, Outcome, Detail, Fix string }
}

func findings(t *testing.T, got harness.Outcome) checklist {
	t.Helper()
	list := parsed[checklist](t, got)
	t.Logf("%+v", list)
	equal(t, "ok", list.OK, got.Code == 0)
	return list
}

// with names the checks that had the outcome.
func (c checklist) with(outcome string) string {
	var names []string
	for _, found := range c.Checks {
		if found.Outcome == outcome {
			names = append(names, found.Name)
		}
	}
	return strings.Join(names, ", ")
}

// serveAdmin stands in for the admin socket, to inject a fault. It gives its path.
func serveAdmin(t *testing.T, d *harness.Daemon, handle http.HandlerFunc) string {
	t.Helper()
	socket := filepath.Join(d.Dir, "faulty.sock")
	server, listener := &http.Server{Handler: handle}, given(net.Listen("unix", socket))(t)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return socket
}

func noSessionsLeft(t *testing.T, d *harness.Daemon) {
	t.Helper()
	equal(t, "the sessions that are left", invoke(t, d, 0, "ps -q").Stdout, "")
}

func TestSmokeTrustsOnlyTheConfiguredCertificate(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN")
	tokenFile := filepath.Join(d.Dir, "token")
	check(t, os.WriteFile(tokenFile, []byte("a-token-in-a-file\n"), 0o600))
	d.Set("LLM_SANDBOX_TOKEN_FILE=" + tokenFile)
	issueCertificate(t, d)
	d.Start()
	equal(t, "smoke", findings(t, invoke(t, d, 0, "smoke --json")).with("ok"), "create, run Python, delete")
	noSessionsLeft(t, d)
	issueCertificate(t, d)
	contains(t, "a new certificate", invoke(t, d, 1, "smoke").Stderr, "another certificate", "reload")
}

func TestVerifyPasses(t *testing.T) {
	w := harness.NewWorld(t)
	d := w.Start("SANDBOX_MAX_SESSIONS=2")
	w.Router.Sh("nft 'add table ip seen; add chain ip seen arrivals { type filter hook prerouting priority 0; }; add rule ip seen arrivals counter'")
	equal(t, "passed", findings(t, invoke(t, d, 0, "verify --json")).with("ok"),
		"create, limits, own sandbox, gVisor, files, no network, no secrets, strict root, endless sleep, fork bomb, memory, delete, "+
			"full: create, full: limits, full: own sandbox, full: gVisor, full: files, full: no network, full: no secrets, full: capabilities, "+
			"full: endless sleep, full: fork bomb, full: memory, full: delete, fence")
	contains(t, "what left the host", w.Router.Sh("nft list table ip seen"), "packets 0 ")
	noSessionsLeft(t, d)
}

func TestVerifyKeepsToTheAllowedProfiles(t *testing.T) {
	t.Parallel()
	list := findings(t, invoke(t, start(t, "SANDBOX_PROFILE=strict", "SANDBOX_ALLOWED_PROFILES=strict", "SANDBOX_MAX_PIDS=32"), 0, "verify --json"))
	equal(t, "skipped", list.with("skipped"), "full: create, fence")
	contains(t, "passed", list.with("ok"), "strict root, endless sleep, fork bomb, memory, delete")
}

// onInspect gives the setting for an admin socket that calls fault before each session is inspected.
func onInspect(t *testing.T, d *harness.Daemon, fault func(id string)) string {
	t.Helper()
	target := d.AdminSocket()
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", target)
		}},
	}
	return "SANDBOX_ADMIN_SOCKET=" + serveAdmin(t, d, func(w http.ResponseWriter, r *http.Request) {
		if dir, id := path.Split(r.URL.Path); dir == "/sessions/" {
			fault(id)
		}
		proxy.ServeHTTP(w, r)
	})
}

// writeCgroup sets a control file of one of the test's sessions.
func writeCgroup(t *testing.T, id, controller, name, value string) {
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/" + controller} {
		files, _ := filepath.Glob(mount + "/llm-sandbox/llmsbx-*-" + id + "/" + name)
		for _, file := range files {
			if err := os.WriteFile(file, []byte(value), 0); err != nil {
				t.Error(err)
			}
		}
	}
}

// liftLimits is [onInspect] that raises each session's limit on threads.
func liftLimits(t *testing.T, d *harness.Daemon) string {
	return onInspect(t, d, func(id string) { writeCgroup(t, id, "pids", "pids.max", "5000") })
}

func TestVerifyFindsAProcessInTheOtherCgroup(t *testing.T) {
	t.Parallel()
	d := start(t)
	first := make(chan string, 1)
	// A process that names the second session stands in for a part of its gVisor.
	stray := onInspect(t, d, func(id string) {
		select {
		case first <- id:
			return
		default:
		}
		process := exec.CommandContext(t.Context(), "sleep", "600")
		process.Args[0] = id
		if err := process.Start(); err != nil {
			t.Error(err)
			return
		}
		go func() { _ = process.Wait() }()
		// In every controller, so that the session's end kills it too.
		writeCgroup(t, <-first, "*", "cgroup.procs", strconv.Itoa(process.Process.Pid))
	})
	list := findings(t, invoke(t, d, 1, "verify --json", stray))
	equal(t, "failed", list.with("failed"), "own sandbox")
	contains(t, "skipped", list.with("skipped"), "fork bomb")
	noSessionsLeft(t, d)
}

func TestVerifyRunsNothingHostileWithoutLimits(t *testing.T) {
	t.Parallel()
	// The token is a word of every sandbox's environment, and so seems to have leaked.
	d := start(t, "LLM_SANDBOX_TOKEN=/workspace")
	list := findings(t, invoke(t, d, 1, "verify --json", liftLimits(t, d)))
	equal(t, "failed", list.with("failed"), "limits, no secrets")
	equal(t, "skipped", list.with("skipped"), "strict root, endless sleep, fork bomb, memory, full: create, fence")
	lacks(t, "the daemon's log", d.Log(), "bomb", "posix_spawnp")
	noSessionsLeft(t, d)
}

func TestVerifyFindsAHoleInTheFence(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	d.Create(api.CreateRequest{Network: true}).Delete()
	d.Gateway().Sh("ip rule add priority 10 lookup 100")
	// The daemon would fix a hole in its rules before it could be seen. This nft has the
	// rule against the host's addresses missing from the gateway, which has the uplink.
	script := fmt.Sprintf(`#!/bin/sh
ip link show uplink >/dev/null 2>&1 || exec %[1]s "$@"
%[1]s "$@" | grep -v 'daddr @host'
`, strings.TrimSpace(w.Host.Sh("command -v nft")))
	check(t, os.WriteFile(filepath.Join(d.Dir, "nft"), []byte(script), 0o700))
	got := invoke(t, d, 1, "verify", "PATH="+d.Dir+":/usr/sbin:/usr/bin:/sbin:/bin", "SANDBOX_DENY_CIDRS=198.51.100.0/24", liftLimits(t, d))
	contains(t, "a range that is not in force", got.Stdout, "FAILED   fence", "in the table fence, the set denied", "in the table llm-sandbox-")
	contains(t, "a missing rule", got.Stdout, "chain session_")
	contains(t, "a route around the fence", got.Stdout, "that the fence has not passed")
	noSessionsLeft(t, d)
}

func TestDoctorNeedsNoDaemonAndChangesNothing(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	absent := filepath.Join(d.Dir, "absent")
	list := findings(t, invoke(t, d, 0, "doctor --json", "SANDBOX_STATE_DIR="+absent))
	contains(t, "passed", list.with("ok"), "root, kernel, architecture, cgroups, SELinux, settings, overlayfs", "runtime files", "containerd, image, listeners")
	contains(t, "warnings", list.with("warning"), "daemon")
	equal(t, "the files made", len(given(filepath.Glob(absent+"*"))(t)), 0)

	openToken := filepath.Join(d.Dir, "token")
	check(t, os.WriteFile(openToken, []byte("a-token-that-all-can-read"), 0o600))
	check(t, os.Chmod(openToken, 0o644))
	for settings, want := range map[string]string{
		"SANDBOX_MAX_CPUS=many":                                     "settings",
		"SANDBOX_LIB_DIR=" + absent:                                 "runtime files",
		"SANDBOX_CONTAINERD_ADDRESS=" + absent:                      "containerd",
		"SANDBOX_DISK_MB=1000000000":                                "state folder",
		"SANDBOX_STATE_DIR=/proc/absent":                            "state folder",
		"SANDBOX_LISTEN=192.0.2.9:8900":                             "listeners",
		"SANDBOX_TLS_CERT=" + absent + " SANDBOX_TLS_KEY=" + absent: "listeners",
		"LLM_SANDBOX_TOKEN= SANDBOX_LISTEN=0.0.0.0:8999":            "token",
		"LLM_SANDBOX_TOKEN= LLM_SANDBOX_TOKEN_FILE=" + openToken:    "token",
	} {
		equal(t, settings, parsed[checklist](t, invoke(t, d, 1, "doctor --json", strings.Fields(settings)...)).with("failed"), want)
	}
	contains(t, "as nobody", d.Invoke(harness.Invocation{Args: []string{"doctor"}, UID: 65534}).Stdout, "FAILED   root", "Fix: run it with sudo")
}

func TestDoctorNamesWhatStopsTheNetwork(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	w.Host.Sh("nft 'add table ip other; add chain ip other through { type filter hook forward priority 0; policy drop; }'")
	state := func() string {
		return w.Host.Sh("nft list ruleset; ip -4 address; cat /proc/sys/net/ipv4/conf/*/forwarding")
	}
	before := state()
	contains(t, "passed", findings(t, invoke(t, d, 0, "doctor --json")).with("ok"), "daemon, containerd, image, listeners, nftables, CNI, subnet, forwarding, firewalls")
	equal(t, "the host's network", state(), before)
	w.Host.Sh("ip route add 10.77.0.0/16 dev eth0")
	contains(t, "a subnet in use", invoke(t, d, 1, "doctor", "SANDBOX_NETWORK_SUBNET=10.77.0.0/24").Stdout, "FAILED   subnet", "10.77.0.0/16")

	d.Create(api.CreateRequest{Network: true})
	contains(t, "a chain that was opened", invoke(t, d, 0, "doctor").Stdout, "keeps ip other through open", "is in use")
	w.Host.Sh("nft insert rule ip other through drop")
	report := invoke(t, d, 1, "doctor").Stdout
	contains(t, "a chain that drops", report, "FAILED   firewalls", "the chain ip other through drops forwarding")
	_, fix, _ := strings.Cut(report, "run `nft ")
	fix, _, _ = strings.Cut(fix, "`")
	w.Host.Sh("nft " + fix + "; nft " + strings.Replace(fix, "iifname", "oifname", 1))
	invoke(t, d, 0, "doctor")
}
