package guest

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// importTimeout bounds a zygote's start, which may have a tenth of a CPU.
	importTimeout = 2 * time.Minute
	// forkTimeout is how long a script waits for a spare before it takes a plain Python.
	forkTimeout = 2 * time.Second
)

// zygote is a Python that has imported the slow packages. See python/warm.py.
type zygote struct {
	conn    *net.UnixConn
	program string
	env     []string
	// modules are the top-level modules that it has loaded.
	modules map[string]bool
	// changes reports on the folders that they came from, and absent names
	// those where Python would look if they existed.
	changes *os.File
	absent  []string
}

// socketPair gives the guest's end of a new socket, and a descriptor for a child.
func socketPair() (*net.UnixConn, int, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	f := os.NewFile(uintptr(fds[0]), "socket")
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, 0, errors.Join(err, syscall.Close(fds[1]))
	}
	return conn.(*net.UnixConn), fds[1], nil
}

func (g *guest) startZygote(group *group, env []string) (z *zygote, err error) {
	began := time.Now()
	z = &zygote{env: env, modules: map[string]bool{}}
	if z.program, err = (launch{env: env}).find(pythonProgram); err != nil {
		return nil, err
	}
	argv, err := g.python(append([]string{"--warm"}, g.boot.Preload...)...)
	if err != nil {
		return nil, err
	}
	// A pipe, as a script will have: Python decides at its start how to treat its output.
	output, err := g.newOutput(io.Discard, 0, 0)
	if err != nil {
		return nil, err
	}
	var far int
	if z.conn, far, err = socketPair(); err == nil {
		_, err = g.spawn(group, launch{argv: argv, dir: "/", env: env, files: []int{g.devNull, output.child, output.child, far}})
		_ = syscall.Close(far)
	}
	output.release()
	if err == nil {
		err = z.learnImports(began)
	}
	if output.finish() > 0 && err == nil {
		err = errors.New("the imports print something, which a script would not show")
	}
	if err != nil {
		z.close()
		return nil, err
	}
	return z, nil
}

func (z *zygote) learnImports(began time.Time) error {
	var report struct{ Folders, Modules []string }
	_ = z.conn.SetReadDeadline(began.Add(importTimeout))
	if err := json.NewDecoder(io.LimitReader(z.conn, 1<<20)).Decode(&report); err != nil {
		return err
	}
	for _, name := range report.Modules {
		z.modules[name] = true
	}
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC)
	if err != nil {
		return err
	}
	z.changes = os.NewFile(uintptr(fd), "inotify")
	const anyChange = syscall.IN_MODIFY | syscall.IN_CREATE | syscall.IN_DELETE | syscall.IN_MOVE | syscall.IN_MOVE_SELF
	for _, folder := range report.Folders {
		if _, err := syscall.InotifyAddWatch(fd, folder, anyChange); errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EACCES) {
			z.absent = append(z.absent, folder)
		} else if info, statErr := os.Stat(folder); err != nil || statErr != nil || info.ModTime().After(began) {
			return errChanged
		}
	}
	return nil
}

var errChanged = errors.New("the packages changed while they were imported")

// current reports whether a new Python with env would import what the zygote has.
func (z *zygote) current(env []string) bool {
	program, _ := (launch{env: env}).find(pythonProgram)
	exists := func(name string) bool { return syscall.Access(name, 0) == nil }
	return program == z.program && slices.Equal(env, z.env) && pending(z.changes) == 0 && !slices.ContainsFunc(z.absent, exists)
}

func (z *zygote) close() {
	if z.conn != nil {
		_ = z.conn.Close()
	}
	if z.changes != nil {
		_ = z.changes.Close()
	}
}

// spare is a fork of the zygote that waits for one script.
type spare struct{ conn *net.UnixConn }

// fork orders a spare, and does not wait for it.
func (z *zygote) fork() (*spare, error) {
	conn, far, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer syscall.Close(far)
	_ = z.conn.SetWriteDeadline(time.Now().Add(forkTimeout))
	if _, _, err := z.conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(far), nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &spare{conn}, nil
}

// run hands the spare a script. After an error the script has not begun.
func (s *spare) run(reaper *reaper, group *group, script string, l launch) (process, error) {
	_ = s.conn.SetDeadline(time.Now().Add(forkTimeout))
	text := make([]byte, 16)
	n, err := s.conn.Read(text)
	pid, _ := strconv.Atoi(string(text[:n]))
	if err != nil || pid <= 1 {
		return process{}, errors.New("no spare came")
	}
	child := reaper.adopt(pid)
	if err = writeControl(group.dir(), "cgroup.procs", strconv.Itoa(pid)); err == nil {
		order := strings.Join([]string{script, l.dir, l.pwd()}, "\x00")
		_, _, err = s.conn.WriteMsgUnix([]byte(order), syscall.UnixRights(l.files...), nil)
	}
	if err != nil {
		reaper.report(pid, 0)
		return process{}, err
	}
	// A spare that leaves in the quick way says so first, because the kernel
	// takes longer to free it than most scripts take.
	go func() {
		defer s.conn.Close()
		_ = s.conn.SetDeadline(time.Time{})
		if n, _ := s.conn.Read(text); n == 1 {
			group.leaving.Store(int64(pid))
			reaper.report(pid, syscall.WaitStatus(text[0])<<8)
		}
	}()
	return child, nil
}
