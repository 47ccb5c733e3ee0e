package python

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// importTimeout bounds a fork server's start, which may have a tenth of a CPU.
const importTimeout = 2 * time.Minute

// serverArguments have a fork server read what to do from its input. They are also the
// command line of every warm script, so they hold no word that a `pkill -f` would name.
// And with -c, Python takes the working folder for the script's when it explains an error.
var serverArguments = []string{"-c", "exec(input())"}

// forkServer is a Python that has imported ahead. See server.py. Runner.mu guards it.
type forkServer struct {
	process *process.Process
	conn    *net.UnixConn
	// spare is the fork that waits for the next script, if there is one, and
	// taken the one before.
	spare, taken *spare

	// What a script's own Python would have had to share with it:
	executable string
	variables  []string
	inherited  string
	// changes reports on the folders that its modules came from, and absent names
	// those where Python would look if they existed.
	changes *os.File
	absent  []string
}

func (r *Runner) startForkServer(s *slot, spec process.Spec, executable string) (_ *forkServer, err error) {
	if err := Install(); err != nil {
		return nil, err
	}
	began := time.Now()
	f := &forkServer{process: r.table.Helper(), executable: executable, variables: startupVariables(spec.Env)}
	f.process.User = s.user
	code := fmt.Sprintf("import sys; __file__ = %q; sys.argv[1:] = %q.split(); exec(open(__file__).read())\n", runFile, "--serve "+strings.Join(s.packages, " "))
	var stdio *process.Stdio
	if f.conn, stdio, err = startServing(s.user, process.Input{Data: strings.NewReader(code)}, func(stdio *process.Stdio) error { return f.process.Start(spec, stdio) }); err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(f.conn)
	lines.Buffer(nil, 1<<20)
	_ = f.conn.SetReadDeadline(began.Add(importTimeout))
	lines.Scan()
	_ = f.conn.SetReadDeadline(time.Time{})
	var folders []string
	if err = json.Unmarshal(lines.Bytes(), &folders); err == nil {
		err = f.watch(folders, began)
	}
	if printed := stdio.Finish(link.Exit{}, ""); printed.StdoutDropped+printed.StderrDropped > 0 {
		err = cmp.Or(err, errors.New("the imports print something, which a script would not show"))
	}
	if err != nil {
		f.close()
		return nil, cmp.Or(err, f.conn.Close())
	}
	f.inherited = inspect(f.process.PID()).inherited
	go func() {
		relayExits(lines, r.table)
		_ = f.conn.Close()
	}()
	return f, nil
}

// relayExits reads a line for each child: its pid and wait status, and then its peak in KiB, unless the server has died before that.
func relayExits(lines *bufio.Scanner, table *process.Table) {
	for lines.Scan() {
		var pid int
		var status syscall.WaitStatus
		var peak int64
		if n, _ := fmt.Sscan(lines.Text(), &pid, &status, &peak); n >= 2 {
			table.Report(pid, status, peak<<10)
		}
	}
}

var errChanged = errors.New("the packages changed while they were imported")

func (f *forkServer) watch(folders []string, began time.Time) error {
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC)
	if err != nil {
		return err
	}
	f.changes = os.NewFile(uintptr(fd), "inotify")
	const anyChange = syscall.IN_MODIFY | syscall.IN_CREATE | syscall.IN_DELETE | syscall.IN_MOVE | syscall.IN_MOVE_SELF
	for _, folder := range append(folders, path.Dir(f.executable)) {
		if _, err := syscall.InotifyAddWatch(fd, folder, anyChange); errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EACCES) {
			f.absent = append(f.absent, folder)
		} else if info, statErr := os.Stat(folder); err != nil || statErr != nil || info.ModTime().After(began) {
			return errChanged
		}
	}
	return nil
}

func (f *forkServer) exited() bool { return isClosed(f.process.Exited()) }

// suits reports whether a new Python for o would have started as the fork server did.
func (f *forkServer) suits(o order) bool {
	exists := func(name string) bool { return syscall.Access(name, 0) == nil }
	return !f.exited() && samePython(o.executable, f.executable) && slices.Equal(startupVariables(o.env), f.variables) &&
		(o.client == 0 || o.inherited == f.inherited) && process.Pending(f.changes) == 0 && !slices.ContainsFunc(f.absent, exists)
}

// samePython reports whether two paths name one program in one folder. A venv's is in another.
func samePython(a, b string) bool {
	if a == b || path.Dir(a) != path.Dir(b) {
		return a == b
	}
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// close ends the server and its spare. Its scripts become the guest's children,
// and the exits that it has reported are still read.
func (f *forkServer) close() {
	if !f.exited() {
		_ = syscall.Kill(f.process.PID(), syscall.SIGKILL)
	}
	_ = f.changes.Close()
	if f.spare != nil {
		_ = f.spare.conn.Close()
	}
}

// fork has the server make a spare unless there is one, and does not wait for that. It gives nil if it cannot.
func (f *forkServer) fork() *spare {
	if f.spare != nil {
		return f.spare
	}
	conn, far, err := process.SocketPair()
	if err != nil {
		return nil
	}
	defer far.Close()
	_ = f.conn.SetWriteDeadline(time.Now().Add(forkTimeout))
	if process.SendFDs(f.conn, []byte{0}, int(far.Fd())) != nil {
		_ = conn.Close()
		return nil
	}
	f.spare = newSpare(conn)
	return f.spare
}

// takeSpare gives nil while another script waits for its fork, so that no queue forms.
func (f *forkServer) takeSpare() *spare {
	if f.taken != nil && !isClosed(f.taken.forked) {
		return nil
	}
	f.taken, f.spare = f.fork(), nil
	return f.taken
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
