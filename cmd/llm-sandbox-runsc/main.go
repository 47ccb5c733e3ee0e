// Command llm-sandbox-runsc stands between the shim and the runsc beside it.
//
// Whatever the shim starts inherits its OOM score of -999, so a host short of
// memory would kill its own services before any sandbox. This puts sandboxes
// first in line instead.
package main

import (
	"log"
	"os"
	"path/filepath"
	"slices"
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
	runsc := filepath.Join(filepath.Dir(self), "runsc")
	log.Fatal(syscall.Exec(runsc, append([]string{runsc}, os.Args[1:]...), os.Environ()))
}
