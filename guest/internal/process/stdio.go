package process

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Input says what a process reads. With no field set, that is /dev/null.
type Input struct {
	// Data is all of it, given ahead.
	Data io.Reader
	// Pipe lets the guest write to it later.
	Pipe bool
	// Terminal does so too, with a PTY of that size, which also takes the output.
	Terminal *api.TerminalSize
}

// Stdio is the standard files of a process. Relay or Discard closes its pipes in the end, and Finish a terminal.
type Stdio struct {
	// Files are the process's ends, from descriptor 0 on.
	Files []*os.File
	// Stdin is the guest's end of a pipe or a terminal, or nil.
	Stdin *os.File

	stdout, stderr output
	// held keep named pipes from ending before the process has opened them.
	held []*os.File
}

// Open makes the files as the process's user: only the owner of a pipe can open
// it again, as /dev/stdout.
func (u User) Open(input Input) (*Stdio, error) {
	s := &Stdio{Files: make([]*os.File, 3)}
	err := u.Do(func() (err error) {
		switch {
		case input.Terminal != nil:
			return s.openTerminal(*input.Terminal)
		case input.Pipe:
			s.Files[0], s.Stdin, err = os.Pipe()
		case input.Data != nil:
			s.Files[0], err = spool(input.Data)
		default:
			s.Files[0], err = devNull()
		}
		if err == nil {
			s.stdout.from, s.Files[1], err = outputPipe()
		}
		if err == nil {
			s.stderr.from, s.Files[2], err = outputPipe()
		}
		return err
	})
	if err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

// devNull is opened once and never closed. In gVisor each system call adds to a command's time.
var devNull = sync.OnceValues(func() (*os.File, error) { return os.Open(os.DevNull) })

// outputPipe is os.Pipe in half as many system calls: the process's end is never made non-blocking.
func outputPipe() (own, far *os.File, err error) {
	var fds [2]int
	if err := syscall.Pipe2(fds[:], syscall.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe2", err)
	}
	_, err = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(fds[0]), "|0"), os.NewFile(uintptr(fds[1]), "|1"), err
}

// The files of OpenNamed.
const (
	StdinName  = "stdin"
	StdoutName = "stdout"
	StderrName = "stderr"
)

// OpenNamed makes the files in dir, for a shell that runs already and can take them only by name.
func OpenNamed(dir string, input Input) (*Stdio, error) {
	s := &Stdio{}
	err := storeInput(path.Join(dir, StdinName), input.Data)
	for name, out := range map[string]*output{StdoutName: &s.stdout, StderrName: &s.stderr} {
		name = path.Join(dir, name)
		if err == nil {
			err = cmp.Or(syscall.Mkfifo(name, 0), syscall.Chmod(name, 0o666))
		}
		if err == nil {
			out.from, err = os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		}
		if err == nil {
			var end *os.File
			end, err = os.OpenFile(name, os.O_WRONLY|syscall.O_NONBLOCK, 0)
			s.held = append(s.held, end)
		}
	}
	if err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

func storeInput(name string, data io.Reader) error {
	if data == nil {
		return os.Symlink(os.DevNull, name)
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	return cmp.Or(err, file.Close())
}

// spool puts data in a file in memory, so that a process that does not read it holds nothing up.
func spool(data io.Reader) (*os.File, error) {
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "stdin")
	if _, err = io.Copy(file, data); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	return file, err
}

// openTerminal does without github.com/creack/pty, whose calls make the master
// blocking, so that no deadline ends a read or a write.
func (s *Stdio) openTerminal(size api.TerminalSize) error {
	fd, err := syscall.Open("/dev/ptmx", syscall.O_RDWR|syscall.O_NOCTTY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	s.Stdin = os.NewFile(uintptr(fd), "terminal")
	s.stdout = output{from: s.Stdin, terminal: true}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err != nil {
		return fmt.Errorf("unlock a terminal: %w", err)
	}
	s.Resize(size)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	s.Files = []*os.File{slave, slave, slave}
	return err
}

// Resize sets the size of a terminal.
func (s *Stdio) Resize(size api.TerminalSize) {
	Control(s.Stdin, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// FDs gives the process's ends, for one that runs already.
func (s *Stdio) FDs() []int {
	fds := make([]int, len(s.Files))
	for i, file := range s.Files {
		fds[i] = int(file.Fd())
	}
	return fds
}

// OnOverflow has Relay call f when either stream passes its cap, and maybe again.
func (s *Stdio) OnOverflow(f func()) { s.stdout.overflow, s.stderr.overflow = f, f }

// Discard is Relay for output that nobody wants.
func (s *Stdio) Discard() { s.Relay(io.Discard, io.Discard, link.Command{}) }

// Abandon closes the files of a process that never got them.
func (s *Stdio) Abandon() {
	s.Discard()
	s.closeOwnEnds()
}

func (s *Stdio) closeOwnEnds() {
	for _, file := range append(s.held, s.Stdin) {
		_ = file.Close() // It may be nil, or closed.
	}
}

// Relay gives up the process's ends, which it has by now, and begins to pass on
// its output, within the caps of cmd.
func (s *Stdio) Relay(stdout, stderr io.Writer, cmd link.Command) {
	null, _ := devNull()
	for _, file := range s.Files {
		if file != null {
			_ = file.Close() // It may be nil, or closed.
		}
	}
	s.stdout.relay(stdout, cmd)
	s.stderr.relay(stderr, cmd)
}

// Finish passes on what has been written so far, and then any note of the
// guest's. It adds to exit how much was beyond the caps.
func (s *Stdio) Finish(exit link.Exit, note string) link.Exit {
	if exit.Status == api.StatusOutOfMemory && s.stdout.terminal {
		note = outOfMemory // It has no status to say so.
	}
	exit.StdoutDropped, exit.StderrDropped = s.stdout.finish(""), s.stderr.finish(note)
	s.closeOwnEnds()
	return exit
}
