package link

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/time/rate"
)

func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.LogOutput = io.Discard
	// Pings would keep an idle sandbox awake, and every call has a deadline.
	c.EnableKeepAlive = false
	c.StreamOpenTimeout = 0
	// A sandbox with a tenth of a CPU can be slow to read for a long time.
	c.ConnectionWriteTimeout = time.Minute
	// A cancelled call is reset after this, which frees a peer that is blocked
	// in a write.
	c.StreamCloseTimeout = 5 * time.Second
	return c
}

// Parts of a yamux frame header, from its specification.
const (
	muxHeaderSize   = 12
	muxData         = 0
	muxWindowUpdate = 1
	muxSYN          = 1
)

// guard stands between the guest and yamux, which trusts its peer too far: it
// starts a goroutine for each ping, and buffers streams that nobody accepts.
// An honest guest sends neither, so guard ends the link at the first one.
type guard struct {
	net.Conn
	in     *bufio.Reader
	left   int64 // bytes of the current frame that have yet to pass
	frames *rate.Limiter
}

// maxFrameRate bounds the daemon's work on frames, which cost a guest far less
// to send. In full frames it is more than a gigabyte a second.
const maxFrameRate = 20_000

func newGuard(conn net.Conn) *guard {
	return &guard{Conn: conn, in: bufio.NewReader(conn), frames: rate.NewLimiter(maxFrameRate, maxFrameRate)}
}

func (g *guard) Read(p []byte) (int, error) {
	if g.left == 0 {
		header, err := g.in.Peek(muxHeaderSize)
		if err != nil {
			return 0, err
		}
		frameType, flags := header[1], binary.BigEndian.Uint16(header[2:])
		if frameType > muxWindowUpdate || flags&muxSYN != 0 {
			return 0, fmt.Errorf("%w: the guest may only answer", ErrProtocol)
		}
		time.Sleep(g.frames.Reserve().Delay())
		g.left = muxHeaderSize
		if frameType == muxData {
			g.left += int64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	n, err := g.in.Read(p[:min(int64(len(p)), g.left)])
	g.left -= int64(n)
	return n, err
}
