package link

import (
	"encoding/binary"
	"net"
)

// maxHeldBack is far less than the 256 streams that yamux lets go unacknowledged.
const maxHeldBack = 16 * muxHeaderSize

// batchedConn joins yamux's writes, since each one wakes the peer, which is most of what a small call costs.
// It holds back a header until its data comes, and the opening or acknowledging of a stream until the next frame.
// No call waits for either of those.
type batchedConn struct {
	net.Conn
	held []byte
	// inFrame says that the next write is the data of the last header.
	inFrame bool
}

// Write relies on yamux to write each header, and then all of its data, by one call each and from one goroutine.
func (c *batchedConn) Write(p []byte) (int, error) {
	isHeader := !c.inFrame && len(p) == muxHeaderSize
	c.inFrame = isHeader && p[1] == muxData && binary.BigEndian.Uint32(p[8:]) > 0
	if c.inFrame || (isHeader && onlyOpens(p) && len(c.held) < maxHeldBack) {
		c.held = append(c.held, p...)
		return len(p), nil
	}
	if len(c.held) == 0 {
		return c.Conn.Write(p)
	}
	parts := net.Buffers{c.held, p}
	c.held = c.held[:0]
	if _, err := parts.WriteTo(c.Conn); err != nil {
		return 0, err
	}
	return len(p), nil
}

// onlyOpens reports whether a header opens or acknowledges a stream, and grants no room to send.
func onlyOpens(header []byte) bool {
	flags := binary.BigEndian.Uint16(header[2:])
	return header[1] == muxWindowUpdate && (flags == muxSYN || flags == muxACK) && binary.BigEndian.Uint32(header[8:]) == 0
}
