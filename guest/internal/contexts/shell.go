package contexts

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

// shell is a POSIX shell that runs commands. It is interactive, since only then does SIGINT end
// a command and leave the shell. It reads its orders from a socket, and says there how each command went.
// The orders quote each builtin, and reach it through `command`, for a command may have defined that name.
type shell struct {
	process *process.Process
	conn    *net.UnixConn
	step    atomic.Pointer[shellStep]
}

type shellStep struct {
	number uint32
	// earlier are the shell and its jobs, as they were before the step.
	earlier []int
	progress
}

const (
	// writeTimeout is for a shell that has long read no order.
	writeTimeout = time.Second
	// stepName is the file, beside its source, through which the shell runs a command.
	stepName = "step"
)

func startShell(p *process.Process, spec process.Spec, program string) (interpreter, error) {
	// Job control needs a terminal.
	spec.Argv = []string{program, "+m", "-i"}
	if path.Base(program) == "bash" {
		spec.Argv = []string{program, "--norc", "--noediting", "+m", "+H", "-i"}
	}
	// Its prompts go to stderr, and so nowhere.
	conn, err := startConnected(p, spec, func(socket, null *os.File) []*os.File { return []*os.File{socket, socket, null} })
	if err != nil {
		return nil, err
	}
	s := &shell{process: p, conn: conn}
	s.order("unset HISTFILE; command set +m; command set +o history")
	go s.listen()
	return s, nil
}

func (s *shell) order(lines string) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, _ = s.conn.Write([]byte(lines + "\n"))
}

// shellSays may follow what a trap or a prompt has printed.
var shellSays = regexp.MustCompile(`step (\d+) (begun|\d+)\n$`)

func (s *shell) listen() {
	for lines := bufio.NewReader(s.conn); ; {
		line, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
		said, step := shellSays.FindStringSubmatch(string(line)), s.step.Load()
		if said == nil || step == nil || said[1] != fmt.Sprint(step.number) {
			continue
		}
		if code, err := strconv.ParseUint(said[2], 10, 8); err == nil {
			s.step.CompareAndSwap(step, nil)
			step.ended <- outcome{code: int(code)}
		} else if len(step.begun) == 0 {
			step.begun <- struct{}{}
		}
	}
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (s *shell) begin(command Step, changes changes) (progress, error) {
	step := &shellStep{number: rand.Uint32(), earlier: s.process.Members(), progress: newProgress()} //nolint:gosec // It only tells steps apart.
	dir := path.Dir(command.File)
	var script strings.Builder
	for _, change := range changes.env {
		if strings.Contains(change, "=") {
			fmt.Fprintf(&script, "\\command export %s\n", quote(change))
		} else {
			fmt.Fprintf(&script, "\\command unset %s\n", quote(change))
		}
	}
	if changes.reseed {
		fmt.Fprintf(&script, "case ${RANDOM+set} in set) RANDOM=%d ;; esac\n", step.number)
	}
	fmt.Fprintf(&script, "\\command echo step %d begun\n", step.number)
	if command.Workdir != "" {
		fmt.Fprintf(&script, "\\command cd -P %s 2>%s && ", quote(command.Dir), path.Join(dir, process.StderrName))
	}
	for _, pair := range command.CallEnv {
		name, value, _ := strings.Cut(pair, "=")
		if !variableName.MatchString(name) {
			return progress{}, fmt.Errorf("env: a shell cannot set a variable named %.100q", name)
		}
		fmt.Fprintf(&script, "%s=%s ", name, quote(value))
	}
	fmt.Fprintf(&script, "\\command . %s <%s >%s 2>%s\n", command.File,
		path.Join(dir, process.StdinName), path.Join(dir, process.StdoutName), path.Join(dir, process.StderrName))
	// In a file, since a shell reads a socket byte by byte.
	if err := os.WriteFile(path.Join(dir, stepName), []byte(script.String()), 0o644); err != nil {
		return progress{}, err
	}
	s.step.Store(step)
	s.order(fmt.Sprintf("\\command . %s\n\\command echo step %d $?", path.Join(dir, stepName), step.number))
	return step.progress, nil
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// interrupt asks for the status again, since dash forgets the orders that it has read ahead.
func (s *shell) interrupt() {
	if step := s.step.Load(); step != nil {
		s.process.InterruptExcept(step.earlier)
		s.order(fmt.Sprintf("\\command echo step %d 130", step.number))
	}
}

func (s *shell) close() { _ = s.conn.Close() }
