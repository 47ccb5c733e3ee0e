package link

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func listOf(entry string, count int) string {
	return message(`{"entries":[` + strings.Repeat(entry+",", count-1) + entry + `]}`)
}

// answers are what a guest might say to a call. With no want, the call succeeds.
var answers = []struct {
	name   string
	call   caller
	frames string
	want   error
}{
	{"output at the cap", callExec, frame(kindStdout, "12345678") + frame(kindStderr, "12345678") + exited, nil},
	{"output beyond the cap", callExec, frame(kindStdout, "12345678") + frame(kindStdout, "9") + exited, ErrProtocol},
	{"empty output", callExec, frame(kindStderr, "") + exited, ErrProtocol},
	{"no exit", callExec, frame(kindStdout, "1"), io.ErrUnexpectedEOF},
	{"half an exit", callExec, exited[:9], io.ErrUnexpectedEOF},
	{"exit code too high", callExec, message(`{"code":256,"status":"exited"}`), ErrProtocol},
	{"negative exit code", callExec, message(`{"code":-1,"status":"exited"}`), ErrProtocol},
	{"unknown status", callExec, message(`{"status":"fine"}`), ErrProtocol},
	{"negative count", callExec, message(`{"status":"exited","stdout_dropped":-1}`), ErrProtocol},
	{"unknown kind", callExec, frame(99, "{}"), ErrProtocol},
	{"huge message", callExec, frameHeader(kindMessage, math.MaxUint32), ErrProtocol},
	{"huge chunk", callExec, frameHeader(kindStdout, maxChunk+1), ErrProtocol},
	{"deep message", callExec, message(strings.Repeat("[", 1<<20)), ErrProtocol},
	{"written", callWrite, message(`{}`), nil},
	{"progress that was not asked for", callWrite, frame(kindProgress, "") + message(`{}`), ErrProtocol},
	{"not JSON", callWrite, message(`ok`), ErrProtocol},
	{"error that is the daemon's to give", callWrite, frame(kindError, `{"code":"session_ended"}`), ErrProtocol},
	{"unknown error", callWrite, frame(kindError, `{"code":"new"}`), ErrProtocol},
	{"file", callRead, message(`{"size":1}`) + frame(kindData, "1") + frame(kindEnd, ""), nil},
	{"file beyond the limit", callRead, message(`{"size":1}`) + frame(kindData, "123456789"), nil},
	{"file cut short", callRead, message(`{"size":2}`) + frame(kindData, "1"), io.ErrUnexpectedEOF},
	{"empty data", callRead, message(`{}`) + frame(kindData, ""), ErrProtocol},
	{"negative size", callRead, message(`{"size":-1}`), ErrProtocol},
	{"listing", callList, listOf(`{"name":"a","size":1}`, 2), nil},
	{"full listing", callList, listOf(`{"name":"a"}`, api.MaxListEntries), nil},
	{"long listing", callList, listOf(`{"name":"a"}`, api.MaxListEntries+1), ErrProtocol},
	{"a million entries", callList, listOf(`{}`, 1_300_000), ErrProtocol},
	{"parent in a listing", callList, listOf(`{"name":".."}`, 1), ErrProtocol},
	{"slash in a listing", callList, listOf(`{"name":"a/b"}`, 1), ErrProtocol},
	{"time that JSON cannot write", callList, listOf(`{"name":"a","modified":"2020-01-01T00:00:00+24:00"}`, 1), ErrProtocol},
	{"odd mode", callList, listOf(`{"name":"a","mode":"rwx"}`, 1), ErrProtocol},
	{"NUL in a listing", callList, listOf(`{"name":"a\u0000"}`, 1), ErrProtocol},
	{"spawn", callSpawn, message(`{"pid":7}`) + frame(kindStdout, "1") + exited, nil},
	{"output before a pid", callSpawn, frame(kindStdout, "1") + exited, ErrProtocol},
	{"processes", callSpawned, strings.Repeat(message(`{"pid":7}`), MaxSpawned) + message(`{}`), nil},
	{"too many processes", callSpawned, strings.Repeat(message(`{"pid":7}`), MaxSpawned+1) + message(`{}`), ErrProtocol},
	{"a million arguments", callSpawned, message(`{"pid":7,"argv":[` + strings.Repeat(`"",`, 1_000_000) + `""]}`), ErrProtocol},
	{"the same after a number that is too large", callSpawned, message(`{"x":1e999,"pid":7,"argv":[` + strings.Repeat(`"",`, 1_000_000) + `""]}`), ErrProtocol},
	{"detail", callDescribe, message(`{"name":"a","path":"/a","attributes":{"user.a":"b"}}`) + message(`{}`), nil},
	{"huge detail", callDescribe, message(`{"name":"a","path":"/` + strings.Repeat("a", 1<<20) + `"}`), ErrProtocol},
	{"odd mode in a detail", callDescribe, message(`{"name":"a","path":"/a","mode":"rwx"}`), ErrProtocol},
	{"changes", callPoll, message(`{"type":"create","path":"a"}`) + message(`{}`), nil},
	{"parent in a change", callPoll, message(`{"type":"create","path":"../a"}`), ErrProtocol},
	{"endless changes", callPoll, strings.Repeat(message(`{"type":"create","path":"`+strings.Repeat("a", 4000)+`"}`), 2000), ErrProtocol},
}

func TestAnswersAreChecked(t *testing.T) {
	for _, tt := range answers {
		t.Run(tt.name, func(t *testing.T) {
			if err := bounded(t.Context(), t, framePeer(t, tt.frames), tt.call); !errors.Is(err, tt.want) {
				t.Errorf("got %v, want %v", err, tt.want)
			}
		})
	}
}

func TestARefusalKeepsTheLink(t *testing.T) {
	daemon, guest := socketPair(t)
	go answerWith(guest, hello, frame(kindError, `{"code":"disk_full"}`), exited)
	c := connect(t, daemon)
	if err := bounded(t.Context(), t, c, callWrite); api.CodeOf(err) != api.CodeDiskFull {
		t.Errorf("got %v, want disk_full", err)
	}
	if err := bounded(t.Context(), t, c, callExec); err != nil {
		t.Error(err)
	}
}

func TestABadGreetingIsRefused(t *testing.T) {
	for _, greeting := range []string{message(`{}`), message(`{"version":999}`), frame(kindData, "hi")} {
		daemon, guest := socketPair(t)
		go answerWith(guest, greeting)
		if _, err := NewClient(t.Context(), daemon, hang); !errors.Is(err, ErrProtocol) {
			t.Errorf("%q: got %v", greeting, err)
		}
	}
}

// muxOffences end the link, though the guest keeps its socket open.
var muxOffences = map[string]string{
	"ping":              muxHeader(muxPing, 0, 0, 1),
	"ping with SYN":     muxHeader(muxPing, muxSYN, 0, 1),
	"go away":           muxHeader(muxGoAway, 0, 0, 0),
	"unknown type":      muxHeader(9, 0, 0, 0),
	"unknown version":   "\x01" + muxHeader(muxData, 0, callID, 0)[1:],
	"SYN":               muxHeader(muxWindowUpdate, muxSYN, 2, 0),
	"SYN with data":     muxHeader(muxData, muxSYN, 2, 1) + "a",
	"SYN after a frame": muxFrame(99, "a") + muxHeader(muxWindowUpdate, muxSYN, 2, 0),
	"beyond the window": muxHeader(muxData, 0, callID, math.MaxUint32),
	"a bad exit":        muxFrame(callID, message(`{}`)),
}

func TestOffencesEndTheLink(t *testing.T) {
	for name, raw := range muxOffences {
		t.Run(name, func(t *testing.T) {
			c := rawPeer(t, sends(raw))
			if err := bounded(t.Context(), t, c, callExec); err == nil || api.CodeOf(err) != "" {
				t.Errorf("got %v, want a broken call", err)
			}
			select {
			case <-c.Closed():
			case <-time.After(hang):
				t.Error("the link stands")
			}
		})
	}
}

func TestDataThatLooksLikeAPingPasses(t *testing.T) {
	c := rawPeer(t, sends(muxFrame(99, muxOffences["ping"])+muxFrame(callID, exited)))
	if err := bounded(t.Context(), t, c, callExec); err != nil {
		t.Error(err)
	}
}

func TestAStuckGuestCannotOutlastTheDeadline(t *testing.T) {
	upload := func(ctx context.Context, _ *testing.T, c *Client) error {
		return c.WriteFile(ctx, File{Path: "a"}, strings.NewReader(strings.Repeat("x", 4<<20)))
	}
	for name, act := range map[string]func(*net.UnixConn){
		"silent":                  sends(""),
		"half a header":           sends("\x00\x00"),
		"half a frame":            sends(muxHeader(muxData, 0, callID, 100) + "a"),
		"a window it never reads": sends(muxHeader(muxWindowUpdate, 0, callID, 1<<30)),
		"a flood for no stream": func(guest *net.UnixConn) {
			flood := []byte(strings.Repeat(muxFrame(99, strings.Repeat("x", 4096)), 16))
			for range 1 << 10 {
				_, _ = guest.Write(flood)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := rawPeer(t, act)
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if err := bounded(ctx, t, c, upload); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want the deadline", err)
			}
		})
	}
}
