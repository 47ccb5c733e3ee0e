package link

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// A frame is one byte of kind, four of length, and a payload.
type kind byte

const (
	kindMessage kind = iota + 1 // JSON
	kindError                   // a failure, as JSON; it ends the call
	kindData
	kindEnd // no more data
	kindStdout
	kindStderr
	kindProgress // only if the Request allows it
)

const (
	headerSize = 5
	// maxChunk bounds every frame but a message.
	maxChunk    = 64 << 10
	maxGathered = 4 << 10
	// maxMessage has room for a full listing of names that need escaping.
	maxMessage = 4 << 20
	// MaxListing is the most that the entries of a Listing may take as JSON.
	MaxListing = maxMessage - 1<<10
)

// ErrProtocol marks an answer that no honest peer would give.
var ErrProtocol = errors.New("link protocol violated")

// guestCodes are the kinds of error that a guest may report.
var guestCodes = []api.Code{
	api.CodePathNotFound, api.CodeIsDirectory, api.CodeNotADirectory, api.CodeNotARegularFile,
	api.CodeInvalidPath, api.CodePermissionDenied, api.CodeDiskFull, api.CodeBackend,
	api.CodeInvalidArchive, api.CodeProcessNotFound, api.CodeStdinClosed, api.CodeLimitReached, api.CodePortNotListening,
	api.CodeUnknownUser, api.CodeContextNotFound, api.CodeContextConflict, api.CodePathExists, api.CodeNotSupported,
}

type failure struct {
	Code   api.Code `json:"code"`
	Detail string   `json:"detail"`
}

// Stream is one call. Any number of goroutines may write to it, and one may read.
type Stream struct {
	conn net.Conn
	in   []byte // backs the frame that was read last

	moved func() // in the daemon: see WithProgress

	// In the guest: see Context and Progress.
	ctx       context.Context
	cancel    context.CancelFunc
	reporting bool
	reported  time.Time

	mu  sync.Mutex
	out []byte
	// gathering holds small frames back in out, until flush.
	gathering bool
}

// Gather has the frames of f, if they are small, cross the link in one write.
// Each write wakes the peer, which is most of what a small call costs.
func (s *Stream) Gather(f func() error) error {
	s.mu.Lock()
	s.gathering = true
	s.mu.Unlock()
	err := f()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering = false
	return cmp.Or(err, s.flush())
}

func (s *Stream) flush() (err error) {
	if len(s.out) > 0 {
		_, err = s.conn.Write(s.out)
		s.out = s.out[:0]
	}
	return err
}

func (s *Stream) write(k kind, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out = append(s.out, byte(k))
	s.out = binary.BigEndian.AppendUint32(s.out, uint32(len(payload)))
	s.out = append(s.out, payload...)
	if s.gathering && len(s.out) < maxGathered {
		return nil
	}
	return s.flush()
}

// read gives the next frame, whose payload is valid until the next read. An
// error frame comes back as an *api.Error.
func (s *Stream) read() (kind, []byte, error) {
	for {
		k, payload, err := s.readFrame()
		if k != kindProgress || s.moved == nil {
			return k, payload, err
		}
		s.moved()
	}
}

func (s *Stream) readFrame() (kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return 0, nil, cutShort(err)
	}
	k, size := kind(header[0]), int(binary.BigEndian.Uint32(header[1:]))
	if size > maxMessage || (k != kindMessage && size > maxChunk) {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, size)
	}
	s.in = slices.Grow(s.in[:0], size)[:size]
	if _, err := io.ReadFull(s.conn, s.in); err != nil {
		return 0, nil, cutShort(err)
	}
	if k != kindError {
		return k, s.in, nil
	}
	var f failure
	if json.Unmarshal(s.in, &f) != nil || !slices.Contains(guestCodes, f.Code) {
		return 0, nil, fmt.Errorf("%w: an error of no known kind", ErrProtocol)
	}
	return 0, nil, &api.Error{Code: f.Code, Detail: f.Detail}
}

// cutShort keeps a closed stream from passing for the end of the data.
func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (s *Stream) sendJSON(k kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.write(k, payload)
}

// Send writes a message.
func (s *Stream) Send(v any) error { return s.sendJSON(kindMessage, v) }

// Receive reads a message into v.
func (s *Stream) Receive(v any) error {
	k, payload, err := s.read()
	if err != nil {
		return err
	}
	return decode(k, payload, v)
}

// receiveWithin is Receive for a message that may have only so many fields and items, each of which costs
// far more memory than its few bytes. It gives the size of the message.
func (s *Stream) receiveWithin(v any, values int) (int, error) {
	k, payload, err := s.read()
	if err != nil {
		return 0, err
	}
	tokens := json.NewDecoder(bytes.NewReader(payload))
	for left := 2 * values; left > 0 && err == nil; left-- {
		_, err = tokens.Token()
	}
	if !errors.Is(err, io.EOF) {
		return 0, fmt.Errorf("%w: not a message of at most %d values", ErrProtocol, values)
	}
	return len(payload), decode(k, payload, v)
}

func decode(k kind, payload []byte, v any) error {
	if k != kindMessage || json.Unmarshal(payload, v) != nil {
		return fmt.Errorf("%w: not the message that was due", ErrProtocol)
	}
	return nil
}

// fail reports err to the peer.
func (s *Stream) fail(err error) error {
	return s.sendJSON(kindError, failure{Code: cmp.Or(api.CodeOf(err), api.CodeBackend), Detail: err.Error()})
}

// SendData writes all of r, and then the end of the data.
func (s *Stream) SendData(r io.Reader) error {
	if _, err := io.Copy(s.DataWriter(), r); err != nil {
		return err
	}
	return s.EndData()
}

// DataWriter and EndData are SendData for data that is written rather than read.
func (s *Stream) DataWriter() io.Writer { return frameWriter{s, kindData} }

// EndData says that all of the data has been written.
func (s *Stream) EndData() error { return s.write(kindEnd, nil) }

// Data reads what the peer wrote with SendData. It gives io.EOF only when all
// of it has come.
func (s *Stream) Data() io.Reader { return &dataReader{s: s} }

// Stdout carries a command's standard output.
func (s *Stream) Stdout() io.Writer { return frameWriter{s, kindStdout} }

// Stderr carries a command's standard error.
func (s *Stream) Stderr() io.Writer { return frameWriter{s, kindStderr} }

// AwaitClose returns when the peer, which has nothing more to send, hangs up.
func (s *Stream) AwaitClose() { _, _, _ = s.read() }

type frameWriter struct {
	s    *Stream
	kind kind
}

func (w frameWriter) Write(p []byte) (int, error) {
	written := 0
	for chunk := range slices.Chunk(p, maxChunk) {
		if err := w.s.write(w.kind, chunk); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// ReadFrom fills whole frames, which io.Copy's own buffer would not.
func (w frameWriter) ReadFrom(r io.Reader) (int64, error) {
	buf := chunks.Get().(*[maxChunk]byte)
	defer chunks.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{w}, r, buf[:])
}

var chunks = sync.Pool{New: func() any { return new([maxChunk]byte) }}

type dataReader struct {
	s    *Stream
	rest []byte
	done bool
}

func (r *dataReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 && !r.done {
		k, payload, err := r.s.read()
		switch {
		case err != nil:
			return 0, err
		case k == kindEnd:
			r.done = true
		case k == kindData && len(payload) > 0:
			r.rest = payload
		default:
			return 0, fmt.Errorf("%w: not the data that was due", ErrProtocol)
		}
	}
	if r.done {
		return 0, io.EOF
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// WholeCharacters drops the start of a character that a cut left at the end of b.
func WholeCharacters(b []byte) []byte {
	for start := len(b) - 1; start >= max(0, len(b)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(b[start]) {
			if !utf8.FullRune(b[start:]) {
				return b[:start]
			}
			break
		}
	}
	return b
}
