package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// output carries what a command writes to one descriptor, up to a cap.
type output struct {
	// child is the command's end of the pipe.
	child int
	pipe  *os.File
	to    io.Writer
	room  int64
	// tail is the latest of what is beyond room, of which keepTail bytes are sent at the end.
	tail     []byte
	keepTail int

	dropped int64
	flushed chan struct{}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (g *guest) newOutput(to io.Writer, limit, keepTail int64) (*output, error) {
	var ends [2]int
	// Only the owner of a pipe can open it again, as /dev/stdout.
	if err := g.asUser(func() error { return syscall.Pipe2(ends[:], syscall.O_CLOEXEC) }); err != nil {
		return nil, err
	}
	// Only this end: programs expect their output to block.
	_ = syscall.SetNonblock(ends[0], true)
	o := &output{child: ends[1], pipe: os.NewFile(uintptr(ends[0]), "pipe"), to: to, room: limit - keepTail, keepTail: int(keepTail), flushed: make(chan struct{})}
	go o.pump()
	return o, nil
}

func (o *output) pump() {
	defer o.pipe.Close()
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)

	var err error
	for err == nil {
		var n int
		n, err = o.pipe.Read(buf[:])
		o.keep(buf[:n])
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		close(o.flushed)
		return
	}
	// The command has ended, and a background job may hold the pipe. Take just
	// what is in it now; discard the rest, so the job neither blocks nor dies.
	_ = o.pipe.SetReadDeadline(time.Time{})
	for left := pending(o.pipe); left > 0; {
		n, err := o.pipe.Read(buf[:min(left, len(buf))])
		if err != nil {
			break
		}
		o.keep(buf[:n])
		left -= n
	}
	close(o.flushed)
	for err = nil; err == nil; {
		_, err = o.pipe.Read(buf[:])
	}
}

// pending gives the bytes that f has ready.
func pending(f *os.File) int {
	n := 0
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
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

// release gives up the guest's copy of the command's end.
func (o *output) release() {
	if o != nil && o.child >= 0 {
		_ = syscall.Close(o.child)
		o.child = -1
	}
}

// finish passes on what has been written so far, and counts the bytes beyond the cap.
func (o *output) finish() (dropped int64) {
	_ = o.pipe.SetReadDeadline(time.Unix(1, 0))
	<-o.flushed
	kept := o.tail[max(0, len(o.tail)-o.keepTail):]
	_, _ = o.to.Write(kept) // If the daemon has hung up, so be it.
	return o.dropped - int64(len(kept))
}
