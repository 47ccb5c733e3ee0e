package guest

import (
	"bytes"
	_ "embed"
	"errors"
	"io"
	"os"
	"path"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

//go:embed python/run.py
var pythonRunner []byte

// maxArgument is a little under the kernel's bound on one argument.
const maxArgument = 120 << 10

// script is the folder that holds a call's source while it runs. It lies
// outside the workspace, where a caller should find only its own files.
type script struct {
	dir   string
	files []string
}

// prepare takes in the source of cmd, and gives the arguments that run it.
func (s *script) prepare(cmd link.Command, source io.Reader, isolated bool) ([]string, error) {
	if cmd.Shell == "" {
		runner, err := s.store("run.py", bytes.NewReader(pythonRunner))
		if err != nil {
			return nil, err
		}
		file, err := s.store("script.py", source)
		if isolated {
			// Isolated mode ignores the variables that -u and -B stand for.
			return []string{"python3", "-I", "-u", "-B", runner, file}, err
		}
		return []string{"python3", runner, file}, err
	}
	start, err := io.ReadAll(io.LimitReader(source, maxArgument))
	if err != nil || len(start) < maxArgument {
		return []string{cmd.Shell, "-c", string(start)}, err
	}
	file, err := s.store("command", io.MultiReader(bytes.NewReader(start), source))
	return []string{cmd.Shell, "-c", ". " + file}, err
}

func (s *script) store(name string, content io.Reader) (string, error) {
	if len(s.files) == 0 {
		if err := os.Mkdir(s.dir, 0o755); err != nil {
			return "", err
		}
	}
	s.files = append(s.files, path.Join(s.dir, name))
	f, err := os.Create(path.Join(s.dir, name))
	if err != nil {
		return "", err
	}
	defer f.Close()
	if _, err = io.Copy(f, content); errors.Is(err, syscall.ENOSPC) {
		err = api.Errorf(api.CodeDiskFull, "no room for the script in %s, which all running calls share", link.ScratchDir)
	}
	return f.Name(), err
}

// remove leaves what the script wrote beside itself: files last as long as the session.
func (s *script) remove() {
	for _, file := range s.files {
		_ = syscall.Unlink(file)
	}
	if len(s.files) > 0 {
		_ = syscall.Rmdir(s.dir)
	}
}
