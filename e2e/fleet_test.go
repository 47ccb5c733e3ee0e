package e2e

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// nginxMain stands in for a distribution's nginx.conf, and keeps every file in the test's folder.
const nginxMain = `daemon off; user root; pid nginx.pid; error_log stderr; events {}
http {
	client_body_temp_path body; proxy_temp_path proxy;
	fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	include fleet.conf;
}`

// startNginx runs the shipped file on the loopback address ip, before three nodes. It gives the
// address to call, and the file of its log.
func startNginx(t *testing.T, ip string, nodes [3]string) (front, log string) {
	t.Helper()
	shipped, err := os.ReadFile(filepath.Join(harness.Checkout(), "packaging/fleet/nginx.conf"))
	check(t, err)
	front, dir := ip+":8900", t.TempDir()
	config := strings.NewReplacer("10.0.0.10:", ip+":", "127.0.0.1:", ip+":",
		"10.0.0.11:8900", nodes[0], "10.0.0.12:8900", nodes[1], "10.0.0.13:8900", nodes[2]).Replace(string(shipped))
	if strings.Contains(config, " 10.") {
		t.Fatalf("an example address is left:\n%s", config)
	}
	check(t, os.WriteFile(filepath.Join(dir, "fleet.conf"), []byte(config), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(nginxMain), 0o600))

	nginx := exec.Command("nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	logFile := given(os.Create(filepath.Join(dir, "log")))(t)
	defer logFile.Close()
	nginx.Stderr = logFile
	if err := nginx.Start(); err != nil {
		t.Fatalf("%v: run packaging/test-tools.sh e2e", err)
	}
	t.Cleanup(func() {
		check(t, nginx.Process.Signal(syscall.SIGTERM))
		check(t, nginx.Wait())
		t.Logf("%s", given(os.ReadFile(logFile.Name()))(t))
	})
	eventually(t, "nginx to listen", func() bool {
		conn, err := net.Dial("tcp", front)
		return err == nil && conn.Close() == nil
	})
	return front, logFile.Name()
}

func addressesOf(nodes []*harness.Daemon) [3]string {
	return [3]string{nodes[0].Address, nodes[1].Address, nodes[2].Address}
}

// fleet is three daemons, with the node ids 1 to 3, and a client that calls them through nginx.
type fleet struct {
	*client.Client

	t     *testing.T
	nodes [3]*harness.Daemon
	log   string // nginx's
}

func startFleet(t *testing.T, ip string, settings ...string) *fleet {
	t.Helper()
	f := &fleet{t: t}
	for i := range f.nodes {
		f.nodes[i] = start(t, append(settings, "LLM_SANDBOX_TOKEN=fleet-token", fmt.Sprint("SANDBOX_NODE_ID=", i+1))...)
	}
	front, log := startNginx(t, ip, addressesOf(f.nodes[:]))
	// Node 1 lends its token and its check of replies. Deleting an id that it lacks is harmless.
	f.Client, f.log = f.nodes[0].ClientAt("http://"+front), log
	return f
}

// create makes n sessions, and expects them on just those nodes.
func (f *fleet) create(n int, nodes string) map[string]*client.Session {
	f.t.Helper()
	byNode := map[string]*client.Session{}
	for range n {
		s, err := f.Create(f.t.Context(), api.CreateRequest{})
		check(f.t, err)
		f.nodes[s.ID[0]-'1'].Adopt(s.ID)
		byNode[s.ID[:1]] = s
	}
	equal(f.t, "the nodes that took sessions", strings.Join(slices.Sorted(maps.Keys(byNode)), ""), nodes)
	return byNode
}

// runOnEveryTurn sends a one-shot for each place in nginx's rotation, with a body too large for
// its memory buffer.
func (f *fleet) runOnEveryTurn() {
	f.t.Helper()
	code := "print(6 * 7) #" + strings.Repeat("x", 2<<20)
	for range f.nodes {
		result, err := f.RunOnce(f.t.Context(), api.OneShotRequest{RunRequest: api.RunRequest{Code: code}})
		check(f.t, err)
		equal(f.t, "a one-shot's output", result.Stdout, "42\n")
	}
}

func (f *fleet) holdsID(s *client.Session) {
	f.t.Helper()
	content, err := s.ReadFile(f.t.Context(), "id")
	check(f.t, err)
	equal(f.t, "the session's file", string(content), s.ID)
}

func adminOf(d *harness.Daemon) *client.Admin {
	return client.NewAdmin(filepath.Join(d.RunDir, "admin.sock"))
}

func TestFleetRoutesAroundDrainingFullAndDeadNodes(t *testing.T) {
	t.Parallel()
	f, ctx := startFleet(t, "127.2.0.1", "SANDBOX_MAX_SESSIONS=3"), t.Context()
	first := f.create(3, "123")
	for _, s := range first {
		check(t, s.WriteFile(ctx, "id", []byte(s.ID)))
		f.holdsID(s)
	}
	check(t, first["2"].WriteFile(ctx, "big", make([]byte, 20<<20)))
	_, err := f.Session("f000000000000000").ReadFile(ctx, "id")
	equal(t, "an id of no node", api.CodeOf(err), api.CodeSessionNotFound)

	t.Log("node 1 drains")
	_, err = adminOf(f.nodes[0]).Drain(ctx)
	check(t, err)
	f.runOnEveryTurn()
	f.holdsID(first["1"])

	t.Log("node 2 is full as well")
	f.nodes[1].Session()
	f.nodes[1].Session()
	for range f.nodes {
		check(t, f.create(1, "3")["3"].Delete(ctx))
	}

	t.Log("node 3 is dead as well")
	f.nodes[2].Kill()
	for range f.nodes {
		_, err = f.Create(ctx, api.CreateRequest{})
		if !slices.Contains([]api.Code{api.CodeDraining, api.CodeTooManySessions, api.CodeNotReady}, api.CodeOf(err)) {
			t.Errorf("a create that no node can take: got %v, want the last node's refusal", err)
		}
	}
	_, err = first["3"].ReadFile(ctx, "id")
	equal(t, "a session of the dead node", api.CodeOf(err), api.CodeNotReady)

	t.Log("node 1 is back")
	_, err = adminOf(f.nodes[0]).Undrain(ctx)
	check(t, err)
	f.runOnEveryTurn()
	for range f.nodes {
		check(t, f.create(1, "1")["1"].Delete(ctx))
		check(t, f.Ready(ctx))
	}

	f.nodes[2].Restart()
	f.holdsID(first["3"])
}

func TestFleetForksWhereTheSnapshotIs(t *testing.T) {
	t.Parallel()
	f, ctx := startFleet(t, "127.2.0.4"), t.Context()
	source := f.Session(f.nodes[1].Create(lean).ID)
	snapshot, err := source.Snapshot(ctx)
	check(t, err)
	fork := api.CreateRequest{Snapshot: snapshot.SnapshotID}
	for range f.nodes {
		s, err := f.Create(ctx, fork)
		check(t, err)
		equal(t, "the fork's node", s.ID[:1], "2")
		check(t, s.Delete(ctx))
		check(t, f.Ready(ctx)) // It moves the rotation on.
	}
	for range 2 { // By rotation, one would reach another node.
		given(f.RunOnce(ctx, api.OneShotRequest{RunRequest: api.RunRequest{Code: "1"}, Snapshot: snapshot.SnapshotID}))(t)
	}
	_, err = adminOf(f.nodes[1]).Drain(ctx)
	check(t, err)
	for range 2 * len(f.nodes) {
		if _, err = f.Create(ctx, fork); api.CodeOf(err) != api.CodeDraining && api.CodeOf(err) != api.CodeNotReady {
			t.Errorf("a fork whose node drains: got %v, want a refusal that is worth a retry", err)
		}
		check(t, f.Ready(ctx))
	}
	_, err = adminOf(f.nodes[1]).Undrain(ctx)
	check(t, err)
	check(t, f.DeleteSnapshot(ctx, snapshot.SnapshotID))
	_, err = f.Create(ctx, fork)
	equal(t, "a snapshot that no node has", api.CodeOf(err), api.CodeSnapshotNotFound)
}

func TestFleetRoutesPreviews(t *testing.T) {
	t.Parallel()
	const front = "127.2.0.9:8080"
	f := startFleet(t, "127.2.0.9", "SANDBOX_PREVIEW_DOMAIN=http://preview.example:8080")
	d := f.nodes[1]
	s := d.Session()
	serveSite(t, d, s)
	v := visitAt(t, front, makePreview(s, `{"port":8000}`))
	contains(t, "the URL", v.URL, "http://2", ".preview.example:8080/")
	contains(t, "what the server sees", v.seen("Origin: "+v.origin()), "Host: localhost:8000", "Origin: http://localhost:8000")
	v.socket()
	equal(t, "a stream", given(bufio.NewReader(v.get("/endless").Body).ReadString('\n'))(t), "first\n")
	for _, host := range []string{"f0.preview.example", "preview.example", "localhost", "[:2.preview.example"} {
		equal(t, "the API at "+host, v.get("/healthz", "Host: "+host).StatusCode, http.StatusNotFound)
	}

	d.Kill()
	equal(t, "a preview of a dead node", v.get("/").StatusCode, http.StatusBadGateway)
	lacks(t, "nginx's log", string(given(os.ReadFile(f.log))(t)), v.name())
}

func TestFleetNeverRepeatsARun(t *testing.T) {
	t.Parallel()
	f := startFleet(t, "127.2.0.2")
	outcome := make(chan error, 1)
	go func() {
		run := api.RunRequest{Code: "import time; time.sleep(60)", TimeoutSeconds: 70}
		_, err := f.RunOnce(t.Context(), api.OneShotRequest{RunRequest: run})
		outcome <- err
	}()
	var busy int
	eventually(t, "a node to take the run", func() bool {
		busy = slices.IndexFunc(f.nodes[:], func(d *harness.Daemon) bool { return len(d.Records("session created")) > 0 })
		return busy >= 0
	})
	f.nodes[busy].Kill()

	equal(t, "the answer", api.CodeOf(<-outcome), api.CodeBackend)
	for i, d := range f.nodes {
		if i != busy {
			equal(t, "sessions ever made on another node", len(d.Records("session created")), 0)
		}
	}
	f.nodes[busy].Restart()
}

// Each side waits for the other's first bytes, so a buffer anywhere between them stalls the test.
func TestFleetPassesStreamsUnbuffered(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, stream, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		if r.Header.Get("Upgrade") == "websocket" && r.Header.Get("Connection") == "upgrade" {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n")
		} else {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
			if r.ContentLength < 1<<30 {
				fmt.Fprint(conn, "early\n")
			}
		}
		_, _ = io.CopyN(conn, stream, int64(len("hello\n")))
		_, _ = io.Copy(io.Discard, stream)
	}))
	defer node.Close()
	const closed = "127.2.0.3:1"
	front, _ := startNginx(t, "127.2.0.3", [3]string{closed, node.Listener.Addr().String(), closed})

	for _, c := range []struct{ name, request, afterReply, want string }{
		{"an upload of 10 GB", "PUT /sessions/2a/files/raw HTTP/1.1\r\nHost: h\r\nContent-Length: 10000000000\r\n\r\nhello\n", "", "hello\n"},
		{"a session's output", "GET /sessions/2a/output HTTP/1.1\r\nHost: h\r\n\r\n", "", "early\n"},
		{"a snapshot", "DELETE /snapshots/2a HTTP/1.1\r\nHost: h\r\n\r\n", "", "early\n"},
		{"a one-shot's output", "POST /run HTTP/1.1\r\nHost: h\r\nContent-Length: 0\r\n\r\n", "", "early\n"},
		{"a WebSocket", "GET /sessions/2a/terminal HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n", "hello\n", "hello\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			conn, err := net.Dial("tcp", front)
			check(t, err)
			defer conn.Close()
			check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
			fmt.Fprint(conn, c.request)
			reply := bufio.NewReader(conn)
			_, err = textproto.NewReader(reply).ReadLine()
			check(t, err)
			_, err = textproto.NewReader(reply).ReadMIMEHeader()
			check(t, err)
			fmt.Fprint(conn, c.afterReply)
			line, err := reply.ReadString('\n')
			check(t, err)
			equal(t, "the first line of the reply", line, c.want)
		})
	}
}
