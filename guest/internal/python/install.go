package python

import (
	"cmp"
	"embed"
	"os"
	"path"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/client"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

//go:embed *.py
var sources embed.FS

const (
	sourceDir = link.ScratchDir + "/python"
	runFile   = sourceDir + "/run.py"

	profileFile = "/etc/profile.d/00-llm-sandbox.sh"
	// profile is early, so that a later file can put a Python of its own before the client.
	profile = `# /etc/profile has set PATH anew. This puts the warm Python back.
if [ -d ` + client.Dir + ` ] && [ "${` + switchName + `-}" != 0 ]; then
	case "$PATH" in
	` + client.Dir + `:*) ;;
	*) PATH="` + client.Dir + `:$PATH" ;;
	esac
fi
`
)

var installing sync.Mutex

// Install puts the guest's Python files in place, also after a command has removed them.
func Install() error {
	installing.Lock()
	defer installing.Unlock()
	if _, err := os.Stat(runFile); err == nil {
		return nil
	}
	return cmp.Or(os.RemoveAll(sourceDir), os.CopyFS(sourceDir, sources))
}

// installClient gives the client the names that the image has for Python. It fails if there are none.
func installClient() error {
	for _, name := range []string{program, "python"} {
		if _, err := (process.Spec{Env: os.Environ()}).Find(name); err != nil && name == program {
			return err
		} else if err != nil {
			continue
		}
		if err := cmp.Or(os.MkdirAll(client.Dir, 0o755), os.Symlink(link.GuestPath, path.Join(client.Dir, name))); err != nil {
			return err
		}
	}
	// Without this file, as on a read-only root, a login shell starts a plain Python.
	_ = os.WriteFile(profileFile, []byte(profile), 0o644)
	return nil
}
