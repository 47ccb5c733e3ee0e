package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The wrapper leaves to runsc whatever it does not understand, so only this
// notices when a new gVisor makes every lifetime slower in that way.
func TestALifetimeStartsRunscTwice(t *testing.T) {
	t.Parallel()
	d := start(t)
	runsc, log := given(filepath.Glob(filepath.Join(d.StateDir, "runtimes", "*", "runsc")))(t)[0], filepath.Join(t.TempDir(), "log")
	check(t, os.Rename(runsc, runsc+".real"))
	check(t, os.WriteFile(runsc, fmt.Appendf(nil, "#!/bin/sh\necho \"$*\" >>%s\nexec %s.real \"$@\"\n", log, runsc), 0o755))

	s := d.Create(lean)
	s.Exec("true").OK()
	s.Delete()
	d.CheckNoLeaks()

	var commands []string
	for line := range strings.Lines(string(given(os.ReadFile(log))(t))) {
		if args := strings.Fields(line); slices.Contains(args, s.ID) {
			commands = append(commands, slices.DeleteFunc(args, func(arg string) bool { return arg[0] == '-' })[0])
		}
	}
	equal(t, "runsc's commands", strings.Join(commands, " "), "create start")
}
