package guest

import (
	"embed"
	"io/fs"
	"os"
	"path"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

//go:embed python/*.py
var pythonFiles embed.FS

const (
	pythonProgram = "python3"
	pythonDir     = link.ScratchDir + "/python"
)

var installing sync.Mutex

// python gives the arguments that start run.py with args. It puts the guest's
// Python files in place, also after a command has removed them.
func (g *guest) python(args ...string) ([]string, error) {
	installing.Lock()
	defer installing.Unlock()
	runner := path.Join(pythonDir, "run.py")
	if _, err := os.Stat(runner); err != nil {
		files, _ := fs.Sub(pythonFiles, "python") // The name is valid.
		if err = os.RemoveAll(pythonDir); err == nil {
			err = os.CopyFS(pythonDir, files)
		}
		if err != nil {
			return nil, err
		}
	}
	if g.boot.Strict {
		// Isolated mode ignores the variables that -u and -B stand for.
		return append([]string{pythonProgram, "-I", "-u", "-B", runner}, args...), nil
	}
	return append([]string{pythonProgram, runner}, args...), nil
}
