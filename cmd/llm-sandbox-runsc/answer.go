package main

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// sandbox is where runsc and the shim keep their files about one sandbox.
type sandbox struct {
	// root has runsc's state. Each sandbox has one of its own, in its folder.
	root string
	// bundle is containerd's folder for the task.
	bundle string
}

// answer does a command of the shim's without runsc, and reports whether it could.
// In any doubt it leaves the command to runsc.
func (s sandbox) answer(command string, out io.Writer) bool {
	reply := func(json string) bool {
		_, err := io.WriteString(out, json)
		return err == nil
	}
	if s.root == "" {
		return false
	}
	switch command {
	case "state":
		// containerd asks after each start, and the shim reads only the status.
		return s.started() && s.sentry(noWait) == alive && reply(`{"status":"running"}`)
	case "wait":
		// Only the sentry's parent learns its exit status. 128 is the shim's for an unknown one.
		return s.sentry(untilExit) == exited && reply(`{"exitStatus":128}`)
	case "kill":
		// The daemon has killed through the cgroup by now, and the shim kills twice more.
		return s.sentry(noWait) == exited
	case "delete":
		// containerd deletes a second time when the shim exits. The daemon removes the
		// cgroup and the folder, which are all that a dead sandbox has besides its state.
		state, err := s.stateFile()
		return errors.Is(err, fs.ErrNotExist) || err == nil && s.sentry(noWait) == exited && os.Remove(state) == nil
	}
	return false
}

func (s sandbox) stateFile() (string, error) {
	files, err := os.ReadDir(s.root)
	if err != nil {
		return "", err
	}
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".state" {
			return filepath.Join(s.root, file.Name()), nil
		}
	}
	return "", fs.ErrNotExist
}

// started reports whether runsc has last noted the sandbox as running. Decoding
// its state, which holds the whole spec, would cost much of what this saves.
func (s sandbox) started() bool {
	file, err := s.stateFile()
	if err != nil {
		return false
	}
	state, err := os.ReadFile(file)
	return err == nil && bytes.Contains(state, []byte(`"status":"running"`))
}

type liveness int

const (
	unknown liveness = iota
	alive
	exited
)

// These are timeouts of poll(2).
const (
	noWait    = 0
	untilExit = -1
)

// sentry tells whether the process that runs the sandbox has exited. If its pid
// has been used again it seems alive, so no live sandbox is ever taken for dead.
func (s sandbox) sentry(timeout int) liveness {
	text, _ := os.ReadFile(filepath.Join(s.bundle, "init.pid")) // A create that failed leaves none.
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return unknown
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return exited
	} else if err != nil {
		return unknown
	}
	defer func() { _ = unix.Close(pidfd) }()
	for {
		switch ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, timeout); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return unknown
		case ready > 0:
			return exited
		default:
			return alive
		}
	}
}
