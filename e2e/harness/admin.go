package harness

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// AdminSocket gives the path of the admin socket.
func (d *Daemon) AdminSocket() string {
	return cmp.Or(d.setting("SANDBOX_ADMIN_SOCKET"), filepath.Join(d.RunDir, "admin.sock"))
}

// awaitAdmin waits for a reply, since the daemon binds its sockets before it recovers its sessions.
// net/http answers this request itself, so it is in no log and no metric.
func (d *Daemon) awaitAdmin() error {
	return d.await(func() error {
		conn, err := net.DialTimeout("unix", d.AdminSocket(), Patience)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(Patience)); err != nil {
			return err
		}
		if _, err := io.WriteString(conn, "OPTIONS * HTTP/1.0\r\n\r\n"); err != nil {
			return err
		}
		_, err = conn.Read(make([]byte, 1))
		return err
	})
}

// Admin gives a client of the admin API, once that answers.
func (d *Daemon) Admin() *client.Admin {
	d.t.Helper()
	check(d.t, d.awaitAdmin())
	return client.NewAdmin(d.AdminSocket())
}

// AdminDo is [Daemon.Do] on the admin socket.
func (d *Daemon) AdminDo(route, body string) Reply {
	d.t.Helper()
	d.Admin()
	conn, err := net.Dial("unix", d.AdminSocket())
	check(d.t, err)
	return d.DoOn(conn, route, body)
}

// DoOn sends one request, with no token, over a connection that the test has made, and closes it.
func (d *Daemon) DoOn(conn net.Conn, route, body string) Reply {
	d.t.Helper()
	defer conn.Close()
	ctx, cancel := context.WithTimeout(d.t.Context(), Patience)
	defer cancel()
	method, target, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(ctx, method, "http://localhost"+target, strings.NewReader(body))
	check(d.t, err)
	transport := http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	resp, err := transport.RoundTrip(req)
	check(d.t, err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	check(d.t, err)
	return Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(content), t: d.t, request: route}
}

// Metric gives the value of a series, such as `sessions_ended_total{reason="removed"}`, or 0 if there is none.
func (d *Daemon) Metric(series string) float64 {
	d.t.Helper()
	for line := range strings.Lines(d.AdminDo("GET /metrics", "").OK().Body) {
		if text, ok := strings.CutPrefix(line, "llm_sandbox_"+series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			check(d.t, err)
			return value
		}
	}
	return 0
}

// WriteEnv replaces the daemon's .env. The environment wins over it: see [Daemon.Set].
func (d *Daemon) WriteEnv(lines ...string) {
	d.t.Helper()
	check(d.t, os.WriteFile(filepath.Join(d.Dir, ".env"), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
}

// Operate runs another command of the binary with the daemon's settings, and gives its stdout.
// The error holds its stderr.
func (d *Daemon) Operate(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(d.t.Context(), Patience)
	defer cancel()
	stdout, err := d.command(ctx, Bin("llm-sandbox"), args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = errors.Join(err, errors.New(string(exit.Stderr)))
	}
	return string(stdout), err
}

// StartActivated runs `serve` as a socket unit would, and does not wait: the sockets listen already.
// names is their FileDescriptorNames, joined by colons.
func (d *Daemon) StartActivated(names string, sockets ...*os.File) {
	d.t.Helper()
	stderr, err := os.OpenFile(filepath.Join(d.Dir, "stderr"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(d.t, err)
	defer stderr.Close()
	// Only a shell can name the pid before the program starts.
	cmd := d.command(context.Background(), "/bin/sh", "-c", `LISTEN_PID=$$ exec "$0" serve`, Bin("llm-sandbox"))
	cmd.Env = append(cmd.Env, "LISTEN_FDS="+strconv.Itoa(len(sockets)), "LISTEN_FDNAMES="+names)
	cmd.Stderr, cmd.ExtraFiles = stderr, sockets
	check(d.t, cmd.Start())
	d.process = watch(cmd)
}

func (d *Daemon) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = d.Dir, append(baseEnv(d.Dir), d.settings...)
	return cmd
}
