package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// openPTY gives both sides of a new terminal.
func openPTY() (master *os.File, slave int, err error) {
	fd, err := syscall.Open("/dev/ptmx", syscall.O_RDWR|syscall.O_NOCTTY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		slave, err = syscall.Open(fmt.Sprintf("/dev/pts/%d", number), syscall.O_RDWR|syscall.O_NOCTTY|syscall.O_CLOEXEC, 0)
	}
	if err != nil {
		_ = syscall.Close(fd)
		return nil, 0, err
	}
	return os.NewFile(uintptr(fd), "terminal"), slave, nil
}

func resize(master *os.File, size api.TerminalSize) {
	if raw, err := master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
		})
	}
}

// show copies a terminal's output until its read deadline, and then what has
// piled up behind a slow caller.
func show(screen io.Writer, master *os.File) {
	if _, err := io.Copy(screen, struct{ io.Reader }{master}); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	// gVisor holds about 132 KiB, and gives 4 KiB at a time.
	const maxReads = 64
	buf := make([]byte, 4<<10)
	for range maxReads {
		_ = master.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		n, err := master.Read(buf)
		if err != nil {
			return
		}
		_, _ = screen.Write(buf[:n]) // If the daemon has hung up, so be it.
	}
}

// terminal runs a shell on a PTY until it ends. If the daemon hangs up first,
// all that the shell has started ends with it.
func (g *guest) terminal(req link.Request, s *link.Stream) error {
	group, err := g.groups.open()
	if err != nil {
		return err
	}
	defer g.groups.finish(group)
	var master *os.File
	var slave int
	if err := g.asUser(func() (err error) { master, slave, err = openPTY(); return err }); err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	defer master.Close()
	resize(master, req.Size)

	l := newLaunch(req.Command, []int{slave, slave, slave})
	l.argv, l.terminal = []string{"bash"}, true
	if _, err := l.find("bash"); err != nil {
		l.argv[0] = req.Command.Shell
	}
	var child process
	if err = g.checkWorkdir(l.dir); err == nil {
		child, err = g.spawn(group, l)
	}
	_ = syscall.Close(slave)
	if err != nil {
		return err
	}
	_ = s.Send(struct{}{}) // If the daemon has gone, that is seen next.

	hungUp, shown := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(hungUp)
		s.ReadTerminal(func(typed []byte) {
			// Input that nothing reads is dropped, or a hang-up would never be seen.
			_ = master.SetWriteDeadline(time.Now().Add(stdinTimeout))
			_, _ = master.Write(typed)
		}, func(size api.TerminalSize) { resize(master, size) })
	}()
	go func() {
		defer close(shown)
		show(s.Stdout(), master)
	}()
	exit := group.judge(supervise(child, group, 0, hungUp))
	// A background job may keep the terminal open.
	_ = master.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	<-shown
	return s.Send(exit)
}
