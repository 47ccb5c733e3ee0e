package guest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// maxArgument is a little under the kernel's bound on one argument.
const maxArgument = 120 << 10

// script is the source of a call. While it runs it lies outside the workspace,
// where a caller should find only its own files.
type script struct {
	// A command that is short has a text, and every other source a file.
	text, file string
	// isStep says that a shell context runs it, which needs more files beside it.
	isStep bool
}

// receive takes in the source of the process with that id, of which up to maxArgument bytes have been read as start.
func receive(id string, cmd link.Command, start []byte, source io.Reader) (script, error) {
	if len(start) < maxArgument && !cmd.IsPython() && cmd.Context == "" {
		return script{text: string(start)}, nil
	}
	s := script{file: path.Join(link.ScratchDir, id, "command"), isStep: cmd.Context != ""}
	if cmd.IsPython() {
		s.file, s.isStep = path.Join(link.ScratchDir, id, "script.py"), false
	}
	return s, store(s.file, io.MultiReader(bytes.NewReader(start), source))
}

func scratchError(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return api.Errorf(api.CodeDiskFull, "no room for the script in %s, which all running calls share", link.ScratchDir)
	}
	return err
}

func store(name string, content io.Reader) error {
	if err := os.Mkdir(path.Dir(name), 0o755); err != nil {
		return err
	}
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(f, content)
	return err
}

// shell gives the arguments with which a shell runs the script.
func (s script) shell(program string) []string {
	if s.file != "" {
		return []string{program, "-c", ". " + s.file}
	}
	return []string{program, "-c", s.text}
}

// remove leaves what the script wrote beside itself: files last as long as the session.
func (s script) remove() {
	if s.isStep {
		_ = os.RemoveAll(path.Dir(s.file))
	} else if s.file != "" {
		_ = syscall.Unlink(s.file)
		_ = syscall.Rmdir(path.Dir(s.file))
	}
}
