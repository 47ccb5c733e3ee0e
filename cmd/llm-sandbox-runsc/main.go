// Command llm-sandbox-runsc stands between the shim and the runsc beside it.
//
// Whatever the shim starts inherits its OOM score of -999, so a host short of
// memory would kill its own services before any sandbox. This puts sandboxes
// first in line instead. The shim cannot restore a checkpoint, so this turns
// its start into a restore where the daemon has asked for one. And it answers
// the commands that need no runsc, whose every start costs several times its own.
package main

import (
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
	runsc := filepath.Join(filepath.Dir(self), "runsc")
	args := append([]string{runsc}, os.Args[1:]...)
	// The shim writes each flag before the command as one argument.
	if at := 1 + slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }); at > 0 {
		s := sandbox{root: flag("root"), bundle: filepath.Dir(flag("log"))}
		switch command := args[at]; command {
		case "create":
			// Only create starts lasting processes. The commands that end a sandbox
			// should keep the shim's protection.
			if err := os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0); err != nil {
				log.Fatal(err)
			}
		case "start":
			if checkpoint, err := os.Readlink(filepath.Join(s.root, "../restore")); err == nil {
				args = slices.Replace(args, at, at+1, "restore", "--detach", "--background", "--image-path="+checkpoint)
			}
		default:
			if s.answer(command, os.Stdout) {
				return
			}
		}
	}
	log.Fatal(syscall.Exec(runsc, args, os.Environ()))
}

// flag gives the value of one of runsc's flags.
func flag(name string) string {
	for _, arg := range os.Args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}
