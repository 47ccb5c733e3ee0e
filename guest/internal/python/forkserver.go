package python

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	// importTimeout bounds the fork server's start, which may have a tenth of a CPU.
	importTimeout = 2 * time.Minute
	// forkTimeout is how long a script waits for a spare before it takes a plain Python.
	forkTimeout = 2 * time.Second
)

// forkServer is a Python that has imported the slow packages. See warm.py.
type forkServer struct {
	conn *net.UnixConn
	// spare leads to a fork that waits for one script, if there is one.
	spare   *net.UnixConn
	program string
	env     []string
	// modules are the top-level modules that it has loaded.
	modules map[string]bool
	// changes reports on the folders that they came from, and absent names
	// those where Python would look if they existed.
	changes *os.File
	absent  []string
}

func (r *Runner) startForkServer(env []string) (*forkServer, error) {
	began, spec := time.Now(), process.Spec{Argv: append([]string{"--warm"}, r.boot.Preload...), Env: env, Dir: "/"}
	program, _ := spec.Find(program) // The start fails without it.
	conn, stdio, err := r.startServer(r.helper, "", spec)
	if err != nil {
		return nil, err
	}
	f := &forkServer{conn: conn, program: program, env: env}
	err = f.learnImports(began)
	if printed := stdio.Finish(link.Exit{}, ""); printed.StdoutDropped+printed.StderrDropped > 0 {
		err = cmp.Or(err, errors.New("the imports print something, which a script would not show"))
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

var errChanged = errors.New("the packages changed while they were imported")

func (f *forkServer) learnImports(began time.Time) error {
	var report struct {
		Folders []string
		Modules map[string]bool
	}
	_ = f.conn.SetReadDeadline(began.Add(importTimeout))
	if err := json.NewDecoder(io.LimitReader(f.conn, 1<<20)).Decode(&report); err != nil {
		return err
	}
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC)
	if err != nil {
		return err
	}
	f.modules, f.changes = report.Modules, os.NewFile(uintptr(fd), "inotify")
	const anyChange = syscall.IN_MODIFY | syscall.IN_CREATE | syscall.IN_DELETE | syscall.IN_MOVE | syscall.IN_MOVE_SELF
	for _, folder := range report.Folders {
		if _, err := syscall.InotifyAddWatch(fd, folder, anyChange); errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EACCES) {
			f.absent = append(f.absent, folder)
		} else if info, statErr := os.Stat(folder); err != nil || statErr != nil || info.ModTime().After(began) {
			return errChanged
		}
	}
	return nil
}

// current reports whether a new Python with env would import what the fork server has.
func (f *forkServer) current(env []string) bool {
	program, _ := process.Spec{Env: env}.Find(program)
	exists := func(name string) bool { return syscall.Access(name, 0) == nil }
	return program == f.program && slices.Equal(env, f.env) && process.Pending(f.changes) == 0 && !slices.ContainsFunc(f.absent, exists)
}

func (f *forkServer) close() {
	_, _ = f.conn.Close(), f.changes.Close()
	if f.spare != nil {
		_ = f.spare.Close()
	}
}

// fork orders a spare unless there is one, and does not wait for it.
func (f *forkServer) fork() (err error) {
	if f.spare != nil {
		return nil
	}
	var far *os.File
	if f.spare, far, err = socketPair(); err != nil {
		return err
	}
	defer far.Close()
	_ = f.conn.SetWriteDeadline(time.Now().Add(forkTimeout))
	_, _, err = f.conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(far.Fd())), nil)
	return err
}

// run has the spare run a script as p. After an error the script has not begun.
func (f *forkServer) run(p *process.Process, spec process.Spec, stdio *process.Stdio) error {
	if err := f.fork(); err != nil {
		return err
	}
	spare, text := f.spare, make([]byte, 16)
	_ = spare.SetDeadline(time.Now().Add(forkTimeout))
	n, _ := spare.Read(text)
	pid, _ := strconv.Atoi(string(text[:n]))
	if pid <= 1 {
		return errors.New("no spare came")
	}
	if err := p.Adopt(pid); err != nil {
		return err
	}
	if err := stdio.Send(spare, spec.Argv[0]+"\x00"+spec.Dir+"\x00"+path.Clean(spec.Dir)); err != nil {
		return err
	}
	f.spare = nil
	// A spare that leaves in the quick way says so first, because the kernel
	// takes longer to free it than most scripts take.
	go func() {
		defer spare.Close()
		_ = spare.SetDeadline(time.Time{})
		if n, _ := spare.Read(text); n == 1 {
			p.ReportExit(text[0])
		}
	}()
	return nil
}
