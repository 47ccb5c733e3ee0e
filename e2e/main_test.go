// Package e2e tests the built binaries on real containerd and gVisor. Run it with sudo make test.
//
// A test calls t.Parallel unless load could upset one of its deadlines, or it stops containerd.
package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

var (
	start      = harness.Start
	oneCPU     = harness.OneCPU
	eventually = harness.Eventually
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300q, want %.300q", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.2000s", what, part, text)
		}
	}
}

func lacks(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s holds %q:\n%.2000s", what, part, text)
		}
	}
}
