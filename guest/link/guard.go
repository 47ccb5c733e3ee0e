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
	muxACK          = 2
	muxFIN          = 4
	muxRST          = 8
)

// maxFrameRate bounds the daemon's work on frames, which cost a guest far less
// to send. In full frames it is more than a gigabyte a second.
const maxFrameRate = 20_000

// guard stands between the guest and yamux, which trusts its peer too far: it
// starts a goroutine for each ping, and buffers streams that nobody accepts.
// An honest guest sends neither, so guard ends the link at the first one.
func guard(conn net.Conn) net.Conn {
	frames := rate.NewLimiter(maxFrameRate, maxFrameRate)
	return &tappedConn{Conn: &batchedConn{Conn: conn}, in: bufio.NewReader(conn), see: func(frameType byte, flags uint16, _ uint32) error {
		if frameType > muxWindowUpdate || flags&muxSYN != 0 {
			return fmt.Errorf("%w: the guest may only answer", ErrProtocol)
		}
		time.Sleep(frames.Reserve().Delay())
		return nil
	}}
}

// tappedConn shows the header of each frame to see, before yamux reads it.
type tappedConn struct {
	net.Conn
	in   *bufio.Reader
	see  func(frameType byte, flags uint16, stream uint32) error
	left int64 // bytes of the current frame that have yet to pass
}

func (c *tappedConn) Read(p []byte) (int, error) {
	if c.left == 0 {
		header, err := c.in.Peek(muxHeaderSize)
		if err == nil {
			err = c.see(header[1], binary.BigEndian.Uint16(header[2:]), binary.BigEndian.Uint32(header[4:]))
		}
		if err != nil {
			return 0, err
		}
		c.left = muxHeaderSize
		if header[1] == muxData {
			c.left += int64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	n, err := c.in.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	return n, err
}
