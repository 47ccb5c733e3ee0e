package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// fakeSandbox has a process that stands for the sentry, and is not reaped until the test ends.
func fakeSandbox(t *testing.T, status string) (sandbox, *os.Process) {
	t.Helper()
	s, sentry := sandbox{root: t.TempDir(), bundle: t.TempDir()}, exec.CommandContext(t.Context(), "sleep", "600")
	check(t, sentry.Start())
	t.Cleanup(func() { _ = sentry.Wait() }) // It is killed.
	check(t, errors.Join(
		os.WriteFile(filepath.Join(s.bundle, "init.pid"), []byte(strconv.Itoa(sentry.Process.Pid)), 0o600),
		os.WriteFile(filepath.Join(s.root, "a_sandbox:a.state"), []byte(`{"id":"a","status":"`+status+`"}`), 0o600),
	))
	return s, sentry.Process
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func answers(t *testing.T, s sandbox, command, want string) {
	t.Helper()
	var got strings.Builder
	if !s.answer(command, &got) || got.String() != want {
		t.Errorf("%s was left to runsc, or answered with %q and not %q", command, got.String(), want)
	}
}

func leavesToRunsc(t *testing.T, s sandbox, commands ...string) {
	t.Helper()
	for _, command := range commands {
		if s.answer(command, io.Discard) {
			t.Errorf("%s was answered without runsc", command)
		}
	}
}

func TestOnlyRunscEndsALiveSandbox(t *testing.T) {
	s, _ := fakeSandbox(t, "running")
	answers(t, s, "state", `{"status":"running"}`)
	leavesToRunsc(t, s, "kill", "delete", "ps", "exec")
}

func TestOnlyRunscKnowsOtherStates(t *testing.T) {
	for _, status := range []string{"created", "paused", "stopped"} {
		s, _ := fakeSandbox(t, status)
		leavesToRunsc(t, s, "state")
	}
}

func TestADeadSandboxNeedsNoRunsc(t *testing.T) {
	s, sentry := fakeSandbox(t, "running")
	check(t, sentry.Kill())
	answers(t, s, "wait", `{"exitStatus":128}`)
	leavesToRunsc(t, s, "state")
	answers(t, s, "kill", "")
	answers(t, s, "delete", "")
	check(t, os.RemoveAll(s.bundle))
	answers(t, s, "delete", "")
}

func TestASandboxWithNoPidIsLeftToRunsc(t *testing.T) {
	for _, pid := range []string{"", "0", "-1", "x"} {
		s, _ := fakeSandbox(t, "running")
		check(t, os.WriteFile(filepath.Join(s.bundle, "init.pid"), []byte(pid), 0o600))
		leavesToRunsc(t, s, "state", "wait", "kill", "delete")
	}
}
