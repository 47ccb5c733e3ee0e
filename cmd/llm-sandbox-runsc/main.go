// Command llm-sandbox-runsc stands between the shim and the runsc beside it.
//
// Whatever the shim starts inherits its OOM score of -999, so a host short of
// memory would kill its own services before any sandbox. This puts sandboxes
// first in line instead. And the shim cannot restore a checkpoint, so this turns
// its start into a restore where the daemon has asked for one.
package main

import (
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

func main() {
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	// Only create starts lasting processes. The commands that end a sandbox
	// should keep the shim's protection.
	if slices.Contains(os.Args, "create") {
		if err := os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0); err != nil {
			log.Fatal(err)
		}
	}
	// containerd deletes each sandbox a second time when its shim exits, by when
	// runsc's log is gone. That would cost a start of runsc, and log an error.
	if slices.Contains(os.Args, "delete") && nothingToDelete() {
		return
	}
	runsc := filepath.Join(filepath.Dir(self), "runsc")
	args := append([]string{runsc}, os.Args[1:]...)
	if at := slices.Index(args, "start"); at >= 0 {
		if checkpoint, err := os.Readlink(filepath.Join(root(), "../restore")); err == nil {
			args = slices.Replace(args, at, at+1, "restore", "--detach", "--background", "--image-path="+checkpoint)
		}
	}
	log.Fatal(syscall.Exec(runsc, args, os.Environ()))
}

// root is where runsc keeps its state. Each sandbox has one of its own, in its folder.
func root() string {
	for _, arg := range os.Args {
		if root, ok := strings.CutPrefix(arg, "--root="); ok {
			return root
		}
	}
	return ""
}

func nothingToDelete() bool {
	state, err := fs.Glob(os.DirFS(root()), "*.state")
	return root() != "" && err == nil && len(state) == 0
}
