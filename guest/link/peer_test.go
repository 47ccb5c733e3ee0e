package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// hang is how long a test waits for what should come at once.
	hang = 30 * time.Second
	// maxAllocation is the most that one call may allocate, whatever the guest answers.
	maxAllocation = 8 * maxMessage
	outputCap     = 8

	// More parts of a yamux header. The first stream carries the greeting.
	muxPing, muxGoAway = 2, 3
	helloID, callID    = 1, 3
)

func frame(k kind, payload string) string { return frameHeader(k, uint32(len(payload))) + payload }

func frameHeader(k kind, size uint32) string {
	return string(binary.BigEndian.AppendUint32([]byte{byte(k)}, size))
}

func message(text string) string { return frame(kindMessage, text) }

func muxHeader(frameType, flags byte, id, length uint32) string {
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{0, frameType, 0, flags}, id), length))
}

func muxFrame(id uint32, payload string) string {
	return muxHeader(muxData, 0, id, uint32(len(payload))) + payload
}

var (
	hello  = message(fmt.Sprintf(`{"version":1,"level":%d}`, Level))
	exited = message(`{"code":0,"status":"exited"}`)
)

// socketPair gives the two ends of a link, and fails a test that leaves a goroutine behind.
func socketPair(t *testing.T) (daemon, guest *net.UnixConn) {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	before := runtime.NumGoroutine()
	t.Cleanup(func() {
		for start := time.Now(); runtime.NumGoroutine() > before; time.Sleep(50 * time.Microsecond) {
			if time.Since(start) > hang {
				t.Fatalf("goroutines are left:\n%s", stacks())
			}
		}
	})
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "link")
		conn, err := net.FileConn(file)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		ends[i] = conn.(*net.UnixConn)
	}
	return ends[0], ends[1]
}

func stacks() []byte {
	buffer := make([]byte, 1<<20)
	return buffer[:runtime.Stack(buffer, true)]
}

func connect(t *testing.T, conn net.Conn) *Client {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	c, err := NewClient(ctx, conn, 50*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// answerWith plays a guest that speaks yamux well. It gives each call the next answer, and then ends the stream.
func answerWith(conn net.Conn, answers ...string) {
	mux, _ := yamux.Server(conn, muxConfig()) // fails only on a bad config
	for _, answer := range answers {
		stream, err := mux.Accept()
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(io.Discard, stream) }()
		_, _ = io.WriteString(stream, answer)
		_ = stream.Close()
	}
}

// framePeer gives a client whose first call is answered with these frames.
func framePeer(t *testing.T, frames string) *Client {
	t.Helper()
	daemon, guest := socketPair(t)
	go answerWith(guest, hello, frames)
	return connect(t, daemon)
}

// rawPeer gives a client whose first call makes the guest do act, below yamux. The guest reads nothing more.
func rawPeer(t *testing.T, act func(guest *net.UnixConn)) *Client {
	t.Helper()
	daemon, guest := socketPair(t)
	go func() {
		awaitStream(guest, helloID)
		_, _ = io.WriteString(guest, muxFrame(helloID, hello))
		awaitStream(guest, callID)
		act(guest)
	}()
	return connect(t, daemon)
}

func awaitStream(conn net.Conn, id uint32) {
	header := make([]byte, muxHeaderSize)
	for binary.BigEndian.Uint32(header[4:]) != id {
		if _, err := io.ReadFull(conn, header); err != nil {
			return
		}
		if header[1] == muxData {
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(header[8:])))
		}
	}
}

func sends(raw string) func(*net.UnixConn) {
	return func(guest *net.UnixConn) { _, _ = io.WriteString(guest, raw) }
}

// A caller makes one kind of call, and fails the test if something unsound gets through.
type caller func(context.Context, *testing.T, *Client) error

var callers = []caller{callExec, callRead, callWrite, callList, callSpawn, callSpawned, callDescribe, callPoll}

func callSpawn(ctx context.Context, _ *testing.T, c *Client) error {
	_, err := c.Spawn(ctx, Command{Argv: []string{"true"}}, Spawn{}, Follower{func(Attached) error { return nil }, io.Discard, io.Discard})
	return err
}

func callSpawned(ctx context.Context, _ *testing.T, c *Client) error {
	_, err := c.Spawned(ctx)
	return err
}

func callDescribe(ctx context.Context, _ *testing.T, c *Client) error {
	return c.Describe(ctx, File{Path: "a", Privileged: true}, func(Detail) error { return nil })
}

func callPoll(ctx context.Context, _ *testing.T, c *Client) error {
	_, err := c.PollWatch(ctx, "a")
	return err
}

func callExec(ctx context.Context, t *testing.T, c *Client) error {
	var stdout, stderr bytes.Buffer
	exit, err := c.Exec(ctx, Command{Source: "true", MaxOutput: outputCap}, &stdout, &stderr)
	if max(stdout.Len(), stderr.Len()) > outputCap || err == nil && (exit.Code < 0 || exit.Code > 255 || exit.Status == "") {
		t.Errorf("got %+v, with %q and %q", exit, &stdout, &stderr)
	}
	return err
}

func callRead(ctx context.Context, t *testing.T, c *Client) error {
	return c.ReadFile(ctx, File{Path: "a", Limit: outputCap}, func(info FileInfo, content io.Reader) error {
		n, err := io.Copy(io.Discard, content)
		if n > outputCap || info.Size < 0 {
			t.Errorf("got %d bytes of %+v", n, info)
		}
		return err
	})
}

func callWrite(ctx context.Context, _ *testing.T, c *Client) error {
	return c.WriteFile(ctx, File{Path: "a"}, strings.NewReader("content"))
}

func callList(ctx context.Context, t *testing.T, c *Client) error {
	list, err := c.ListFiles(ctx, "a")
	for _, e := range list.Entries {
		if err == nil && (e.Name == "" || e.Name == ".." || strings.Contains(e.Name, "/") || e.Size < 0) {
			t.Errorf("got the entry %+v", e)
		}
	}
	return err
}

// bounded makes a call, and fails the test if it hangs or takes much memory.
func bounded(ctx context.Context, t *testing.T, c *Client, call caller) (err error) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	done := make(chan error, 1)
	go func() { done <- call(ctx, t, c) }()
	select {
	case err = <-done:
	case <-time.After(hang):
		t.Fatalf("the call hangs:\n%s", stacks())
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > maxAllocation {
		t.Errorf("the call allocated %d MB", allocated>>20)
	}
	return err
}
