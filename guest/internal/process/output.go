package process

import (
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// output carries what a process writes to a pipe or a terminal, up to a cap.
type output struct {
	// from is nil for the stderr of a terminal.
	from     *os.File
	terminal bool
	to       io.Writer
	room     int64
	// tail is the latest of what is beyond room, of which keepTail bytes are sent at the end.
	tail     []byte
	keepTail int
	// overflow may be nil.
	overflow func()

	midLine bool
	dropped int64
	flushed chan struct{}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (o *output) relay(to io.Writer, cmd link.Command) {
	o.to, o.room, o.keepTail, o.flushed = to, cmd.MaxOutput-cmd.KeepTail, int(cmd.KeepTail), make(chan struct{})
	go func() {
		buf := buffers.Get().(*[64 << 10]byte)
		defer buffers.Put(buf)
		for n := 1; n > 0; {
			n = o.copy(buf[:])
		}
		// The process has ended, and a background job may hold the file. Take just
		// what is in it now; discard the rest, so the job neither blocks nor dies.
		_ = o.from.SetReadDeadline(time.Time{})
		left := Pending(o.from)
		if o.terminal {
			left += 132 << 10 // gVisor holds about that much, and shows 4 KiB at a time.
		}
		for left > 0 && Pending(o.from) > 0 {
			left -= max(o.copy(buf[:min(left, len(buf))]), 1)
		}
		close(o.flushed)
		// To close a terminal now would hang up on a program that has only closed its files.
		if !o.terminal {
			_, _ = io.Copy(io.Discard, o.from)
			_ = o.from.Close()
		}
	}()
}

// copy passes on one read. It gives 0 at the end of the file, and at its deadline.
func (o *output) copy(buf []byte) int {
	n, _ := o.from.Read(buf)
	if n > 0 {
		o.midLine = buf[n-1] != '\n'
	}
	if o.keep(buf[:n]); o.overflow != nil && o.dropped > int64(o.keepTail) {
		o.overflow()
	}
	return n
}

func (o *output) keep(p []byte) {
	n := min(int64(len(p)), o.room)
	o.room -= n
	o.dropped += int64(len(p)) - n
	if o.keepTail > 0 {
		if o.tail = append(o.tail, p[n:]...); len(o.tail) > 2*o.keepTail+len(p) {
			o.tail = append(o.tail[:0], o.tail[len(o.tail)-o.keepTail:]...)
		}
	}
	if _, err := o.to.Write(p[:n]); err != nil {
		o.room = 0 // The daemon has hung up.
	}
}

func (o *output) finish(note string) (dropped int64) {
	_ = o.from.SetReadDeadline(time.Unix(1, 0))
	<-o.flushed
	if note != "" {
		if o.midLine {
			o.keep([]byte("\n"))
		}
		o.keep(fmt.Appendf(nil, "llm-sandbox: %.4000s\n", note))
	}
	kept := o.tail[max(0, len(o.tail)-o.keepTail):]
	_, _ = o.to.Write(kept) // If the daemon has hung up, so be it.
	return o.dropped - int64(len(kept))
}

// Pending gives the bytes that file has ready to be read.
func Pending(file *os.File) (n int) {
	Control(file, func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) })
	return n
}

// Control gives f the descriptor of an open file or socket. File.Fd would make it blocking.
func Control(file syscall.Conn, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
