//go:build k8s

// Package k8s tests the Helm chart on a real control plane and kubelet. Run it with sudo make test-k8s.
package k8s

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

const (
	// patience bounds every wait and call, on a node that is emulated.
	patience = 10 * time.Minute

	namespace = "sandboxes"
	release   = "llm-sandbox"
	// These are in cluster.sh.
	nodeAddress, mockAddress = "192.0.2.2", "203.0.113.200"
)

func TestMain(m *testing.M) {
	if node, err := net.InterfaceByName("node"); err != nil || node.Flags&net.FlagUp == 0 {
		fmt.Fprintln(os.Stderr, "these tests change a cluster, and only their own: run `make test-k8s`")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.2000q, want %q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.4000s", what, part, text)
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// try gives all that a program has printed.
func try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func inCheckout(t *testing.T, script string) string {
	t.Helper()
	output, err := try("bash", "-euo", "pipefail", "-c", "cd ../..; "+script)
	check(t, err)
	return output
}

func tryKubectl(args ...string) (string, error) {
	return try("kubectl", append([]string{"--namespace", namespace}, args...)...)
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := tryKubectl(args...)
	check(t, err)
	return output
}

func helm(t *testing.T, args ...string) string {
	t.Helper()
	output, err := try("../../packaging/helm.sh", append(args, "--namespace", namespace)...)
	check(t, err)
	return output
}

// upgrade changes some values of the release, and keeps the others.
func upgrade(t *testing.T, values ...string) {
	t.Helper()
	helm(t, "upgrade", release, "../../packaging/helm", "--reuse-values", "--set", strings.Join(values, ","))
}

// field is empty if the object does not exist.
func field(t *testing.T, object, path string) string {
	t.Helper()
	return kubectl(t, "get", object, "--ignore-not-found", "--output", "jsonpath={"+path+"}")
}

func pod(ordinal int) string { return fmt.Sprintf("pod/%s-%d", release, ordinal) }

func isReady(t *testing.T, ordinal int) bool {
	t.Helper()
	return field(t, pod(ordinal), `.status.conditions[?(@.type=="Ready")].status`) == "True"
}

func inFirstPod(t *testing.T, script string) string {
	t.Helper()
	return kubectl(t, "exec", pod(0), "--", "bash", "-ec", script)
}

func onNode(t *testing.T, script string) string {
	t.Helper()
	conn, err := net.DialTimeout("tcp", nodeAddress+":7000", patience)
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	_, sendErr := fmt.Fprintf(conn, "{\n%s\n} 2>&1; exit\n", script)
	output, err := io.ReadAll(conn)
	check(t, errors.Join(sendErr, err))
	return strings.TrimSpace(string(output))
}

// caller makes a connection for each call, so that the Service spreads them over the replicas.
func caller(t *testing.T, address, token string) *client.Client {
	t.Helper()
	c, err := client.New("http://"+address+":8900", token, client.WithTransport(func(http.RoundTripper) http.RoundTripper {
		return &http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: patience, DialContext: (&net.Dialer{Timeout: 20 * time.Second}).DialContext}
	}))
	check(t, err)
	return c
}

// send is for the routes that the client does not have. Each header is "Name: value".
func send(t *testing.T, method, url, body string, headers ...string) (status int, reply string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	check(t, err)
	request.Close = true
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := (&http.Client{Timeout: patience}).Do(request)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(text)
}

func shell(t *testing.T, s *client.Session, command string) string {
	t.Helper()
	result, err := s.Exec(t.Context(), api.ExecRequest{Command: command, TimeoutSeconds: 300})
	check(t, err)
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// explain prints the cluster's state after a failure.
func explain(t *testing.T) {
	for _, args := range [][]string{
		{"get", "pods,pvc", "--output", "wide"},
		{"events", "--types", "Warning"},
		{"logs", "--selector", "app.kubernetes.io/name=llm-sandbox", "--prefix", "--tail", "30"},
	} {
		output, _ := tryKubectl(args...) // The output has the error too.
		t.Logf("kubectl %s\n%s", args[0], output)
	}
}
