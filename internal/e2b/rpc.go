package e2b

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// envd speaks Connect, and the SDKs use only its uncompressed JSON form. A message of a
// stream comes after a byte of flags and its length in four.
const (
	unaryType   = "application/json"
	streamType  = "application/connect+json"
	prefixBytes = 5
	lastMessage = 2

	defaultKeepalive = 50 * time.Second
)

// unary makes the route of a method with one request and one reply.
func unary[Request any](method string, handle func(*Call, Request) (any, error)) Route {
	return Route{Method: http.MethodPost, Pattern: "/" + method, Plane: RPC, Handle: func(c *Call) error {
		var req Request
		if err := c.checkEncoding(unaryType); err != nil {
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

// streaming makes the route of a method with one request and a stream of replies. handle sends them.
func streaming[Request any](method string, keepalive any, handle func(c *Call, req Request, send func(any) error) error) Route {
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
		return c.streamReplies(keepalive, func(send func(any) error) error { return handle(c, req, send) })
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

// streamReplies sends what run gives it, and then run's error as the last message if the reply has begun.
func (c *Call) streamReplies(keepalive any, run func(send func(any) error) error) error {
	s := &stream{call: c, contentType: streamType, keepalive: keepalive, idle: defaultKeepalive}
	s.frame = func(message []byte) []byte { return envelope(0, message) }
	if seconds, err := strconv.ParseUint(c.Request.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		s.idle = time.Duration(seconds) * time.Second
	}
	defer s.close()
	err := run(s.send)
	w := s.close()
	var end struct {
		Error *rpcError `json:"error,omitempty"`
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && w != nil {
		end.Error = rpcErrorOf(refusal)
	} else if err != nil || w == nil {
		return err
	}
	message, _ := json.Marshal(end) // It holds only strings.
	_, err = w.Write(envelope(lastMessage, message))
	return err
}

func envelope(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}
