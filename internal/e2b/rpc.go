package e2b

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// envd speaks Connect, and the SDKs use only its uncompressed JSON form. A message of a
// stream comes after a byte of flags and its length in four.
const (
	streamType  = "application/connect+json"
	prefixBytes = 5
	lastFlag    = 2

	defaultKeepalive = 50 * time.Second
)

// object is a message of a reply.
type object = map[string]any

// unary makes the route of a method with one request and one reply.
func unary[Request any](method string, handle func(*Call, Request) (object, error)) Route {
	return Route{Method: http.MethodPost, Pattern: "/" + method, Plane: RPC, Handle: func(c *Call) error {
		var req Request
		if err := c.checkEncoding(jsonType); err != nil {
			return err
		}
		if err := decode(c.Body, &req); err != nil {
			return err
		}
		reply, err := handle(c, req)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, reply)
	}}
}

// streaming makes the route of a method with one request and a stream of replies, which handle sends.
func streaming[Request any](method string, keepalive object, handle func(*Call, Request, *stream) error) Route {
	return Route{Method: http.MethodPost, Pattern: "/" + method, Plane: RPC, Endless: true, Handle: func(c *Call) error {
		var req Request
		if err := c.checkEncoding(streamType); err != nil {
			return err
		}
		if len(c.Body) < prefixBytes || c.Body[0] != 0 || int64(binary.BigEndian.Uint32(c.Body[1:])) != int64(len(c.Body)-prefixBytes) {
			return invalid("the body should be one uncompressed message, after its flags and length")
		}
		if err := decode(c.Body[prefixBytes:], &req); err != nil {
			return err
		}
		return c.streamReplies(keepalive, func(replies *stream) error { return handle(c, req, replies) })
	}}
}

func (c *Call) checkEncoding(want string) error {
	header := c.Request.Header
	if sent, _, _ := mime.ParseMediaType(header.Get("Content-Type")); sent != want {
		return unsupported("a Content-Type other than " + want)
	}
	if encoding := header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return unsupported("compressed messages")
	}
	return nil
}

// timeout gives the time that the caller allows a stream, or 0.
func (c *Call) timeout() time.Duration {
	ms, _ := strconv.ParseUint(c.Request.Header.Get("Connect-Timeout-Ms"), 10, 40)
	return time.Duration(ms) * time.Millisecond
}

// withTimeout gives a context that also ends at the caller's timeout.
func (c *Call) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.timeout() == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, c.timeout(), errDeadline)
}

// streamReplies lets run send messages, and then sends its outcome as the last.
func (c *Call) streamReplies(keepalive object, run func(*stream) error) error {
	s := &stream{call: c, contentType: streamType, keepalive: keepalive, idle: defaultKeepalive}
	s.frame = func(message []byte) []byte { return envelope(0, message) }
	if seconds, err := strconv.ParseUint(c.Request.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		s.idle = time.Duration(seconds) * time.Second
	}
	defer s.stop()
	err := run(s)
	if err == nil {
		return s.end(lastMessage(nil))
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && s.stop() {
		return s.end(lastMessage(rpcErrorOf(refusal)))
	}
	return err
}

func lastMessage(failure *rpcError) []byte {
	message, _ := json.Marshal(struct { // It holds only strings.
		Error *rpcError `json:"error,omitempty"`
	}{failure})
	return envelope(lastFlag, message)
}

func envelope(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

// receive hands use the next message of a caller's stream. After the last it gives io.EOF.
func (c *Call) receive(use func(message []byte) error) error {
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(c.Upload, prefix[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return invalid("the body ends within a message")
	} else if err != nil {
		return err
	}
	size, limit := int64(binary.BigEndian.Uint32(prefix[1:])), c.Core.Settings().MaxRequestBytes
	if prefix[0] != 0 || size > limit {
		return invalid("a message should be uncompressed, and have at most %d bytes: send smaller pieces", limit)
	}
	return c.Upload.Message(size, use)
}
