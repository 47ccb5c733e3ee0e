package server

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

const largest = 1 << 20

// sleeper is a Service whose commands take an hour, and whose files are large.
type sleeper struct{ *recorder }

func (sleeper) Exec(ctx context.Context, _ string, _ api.ExecRequest, _ daemon.Emit) (api.Result, error) {
	select {
	case <-time.After(time.Hour):
	case <-ctx.Done():
	}
	return api.Result{}, ctx.Err()
}

func (sleeper) ReadFile(context.Context, string, string, int64) (api.File, error) {
	return api.File{Content: strings.Repeat("x", largest-100)}, nil
}

// Run gives output that JSON makes six times as large. It streams that too if the code says "stream".
func (sleeper) Run(_ context.Context, _ string, req api.RunRequest, emit daemon.Emit) (api.Result, error) {
	output := strings.Repeat("\x00", largest/4)
	if emit(api.Event{Stream: api.Stdout, Data: "x"}); req.Code == "stream" {
		emit(api.Event{Stream: api.Stderr, Data: output})
	}
	return api.Result{Stdout: output}, nil
}

// UploadFile answers as the daemon does: the end of the context hides the reader's error.
func (sleeper) UploadFile(ctx context.Context, _, _ string, content io.Reader, _ *uint32) error {
	_, err := io.ReadAll(content)
	return cmp.Or(ctx.Err(), err)
}

// pipes serves over connections in memory, so that time can be simulated.
type pipes struct {
	t        *testing.T
	incoming chan net.Conn
	close    func()
}

func (p *pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (p *pipes) Close() error   { p.close(); return nil }

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.incoming; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func underLoad(t *testing.T, test func(*testing.T, *pipes)) {
	synctest.Test(t, func(t *testing.T) {
		s, log := sleeper{newRecorder()}, slog.New(slog.DiscardHandler)
		s.settings.MaxRequestBytes, s.settings.PreviewDomain.Name = largest, testDomain
		p := &pipes{t: t, incoming: make(chan net.Conn)}
		p.close = sync.OnceFunc(func() { close(p.incoming) })
		srv := NewHTTPServer(New(s, log), log)
		go func() { _ = srv.Serve(p) }()
		test(t, p)
		_ = srv.Close()
		time.Sleep(2 * time.Hour) // A goroutine that outlasts this fails the test.
	})
}

// open sends text on a new connection, and returns when the server has done all that it can.
func (p *pipes) open(text string) net.Conn {
	near, far := net.Pipe()
	p.incoming <- far
	go func() { _, _ = io.WriteString(near, text) }()
	synctest.Wait()
	return near
}

func head(line string, length int) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", line, testToken, length)
}

// send makes a request whose body has that size.
func (p *pipes) send(line string, size int) net.Conn {
	const fields = `{"command":"","path":"a","content":""}`
	if size == 0 {
		return p.open(head(line, 0))
	}
	return p.open(head(line, size) + fields + strings.Repeat(" ", size-len(fields)))
}

func (p *pipes) expect(conn net.Conn, status int, after time.Duration) {
	p.t.Helper()
	start := time.Now()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		p.t.Errorf("got %v, want %d", err, status)
		return
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if took := time.Since(start); err != nil || resp.StatusCode != status || took != after {
		p.t.Errorf("got %d %.200s (%v) after %v, want %d after %v", resp.StatusCode, body, err, took, status, after)
	}
}

func (p *pipes) expectControlIsServed() {
	p.t.Helper()
	p.expect(p.send(create, 100), 200, 0)
	p.expect(p.send("DELETE "+session, 0), 200, 0)
	p.expect(p.send("GET /healthz", 0), 200, 0)
}

func TestLargeBodiesWaitForTheBudgetAndSmallOnesDoNot(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		first, _ := p.send(exec, largest), p.send(exec, largest)
		third := p.send(put, largest)
		p.expect(p.send(put, ingress.SmallBody), 200, 0)
		p.expectControlIsServed()
		p.expect(third, 503, ingress.BodyWait)
		p.expect(first, 200, time.Hour-ingress.BodyWait)
		p.expect(p.send(put, largest), 200, 0)
	})
}

func TestOneSessionCannotHoldTheWholeBodyBudget(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		p.send(exec, largest)
		p.send(exec, largest)
		p.expect(p.send("PUT /sessions/1111111111111111/files", largest), 200, 0)
	})
}

func TestStalledUploadsGiveWay(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		for range 10 {
			p.open(head(put, largest) + "{")
		}
		p.expect(p.send(put, largest), 200, 0)

		begin := func(id string) net.Conn {
			return p.open(head("PUT /sessions/"+id+"/files", largest) + strings.Repeat(" ", largest/2))
		}
		stalled, _ := begin("1111111111111111"), begin("2222222222222222")
		p.expect(p.send(put, largest), 200, ingress.StepTimeout)
		p.expect(stalled, 422, 0)
	})
}

func TestABodyMustKeepPace(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		for perSecond, want := range map[int]struct {
			status int
			after  time.Duration
		}{100: {422, ingress.StepTimeout}, largest / 16: {200, 16 * time.Second}} {
			conn := p.open(head(create, largest))
			go func() {
				for range 16 {
					time.Sleep(time.Second)
					_, _ = io.WriteString(conn, strings.Repeat(" ", perSecond))
				}
			}()
			p.expect(conn, want.status, want.after)
		}
	})
}

func TestTheLongestIdleReplyIsCutOff(t *testing.T) {
	underLoad(t, func(t *testing.T, p *pipes) {
		slow, still := p.send(get+"?path=a", 0), p.send(get+"?path=a", 0)
		_, _ = io.CopyN(io.Discard, slow, largest/2)
		synctest.Wait()
		p.expect(p.send(get+"?path=a", 0), 200, 0)
		if _, err := io.CopyN(io.Discard, still, largest/4); err == nil {
			t.Error("the reply that nobody read was kept")
		}
		if _, err := io.CopyN(io.Discard, slow, largest/2); err != nil {
			t.Errorf("the reply that was being read: %v", err)
		}
	})
}

func TestStreamedResultsAreInsideTheReplyBudget(t *testing.T) {
	for _, tt := range []struct {
		stalledAt, code string
		read            int64
	}{{"the last line", "", 1000}, {"a large piece", "stream", 1000}, {"a small piece", "", 1}} {
		underLoad(t, func(t *testing.T, p *pipes) {
			body := `{"code":"` + tt.code + `"}`
			var conns []net.Conn
			for range 13 {
				conn := p.open(strings.Replace(head(run, len(body)), "Host:", "Accept: "+api.NDJSON+"\r\nHost:", 1) + body)
				_, _ = io.CopyN(io.Discard, conn, tt.read)
				synctest.Wait()
				conns = append(conns, conn)
			}
			if _, err := io.CopyN(io.Discard, conns[12], largest); err != nil {
				t.Errorf("%s: the newest reply: %v", tt.stalledAt, err)
			}
			if _, err := io.CopyN(io.Discard, conns[0], largest); err == nil {
				t.Errorf("%s: the oldest reply was kept", tt.stalledAt)
			}
		})
	}
}

func TestAStalledUploadIsToldSo(t *testing.T) {
	for _, line := range []string{put + "/raw?path=a", "POST " + portPrefix + "/"} {
		underLoad(t, func(_ *testing.T, p *pipes) { p.expect(p.open(head(line, 100)+"half"), 422, ingress.StreamTimeout) })
	}
}

// Behind a body that does not move, nothing can see whether its caller is still there.
func TestAServerThatDoesNotReadIsGivenUp(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		p.expect(p.send("POST "+portPrefix+"/", 10<<20), 502, ingress.StreamTimeout)
	})
}

// Snapshot takes an hour, as a command does.
func (s sleeper) Snapshot(ctx context.Context, id string) (api.Snapshot, error) {
	_, err := s.Exec(ctx, id, api.ExecRequest{}, nil)
	return api.Snapshot{}, err
}

func TestAHangUpIsSeenBehindABodyThatTheRouteIgnores(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		for range ingress.MinRequests {
			_ = p.send("POST "+session+"/snapshots", 100).Close()
		}
		p.expect(p.send(put, 100), 200, 0)
	})
}

func TestWaitingRequestsAreBounded(t *testing.T) {
	underLoad(t, func(_ *testing.T, p *pipes) {
		for _, id := range []string{testID, "1111111111111111"} {
			p.expect(p.send("PUT /sessions/2222222222222222/files", 100), 200, 0)
			for range ingress.MinRequests {
				p.send("POST /sessions/"+id+"/exec", 100)
			}
			p.expect(p.send("PUT /sessions/"+id+"/files", 100), 503, 0)
		}
		p.expect(p.send("PUT /sessions/2222222222222222/files", 100), 503, 0)
		p.expectControlIsServed()
		time.Sleep(time.Hour + time.Second)
		p.expect(p.send(put, 100), 200, 0)
	})
}

func TestSpareConnectionsGiveWay(t *testing.T) {
	for name, text := range map[string]string{
		"silent":  "",
		"headers": "GET /healthz HTTP/1.1\r\nHo",
		"unread":  head("GET /healthz", 0),
		"refused": "POST /sessions HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
	} {
		underLoad(t, func(t *testing.T, p *pipes) {
			working, oldest := p.send(exec, 100), p.open(text)
			for range ingress.MaxSpareConns {
				p.open(text)
			}
			if _, err := oldest.Write(nil); err == nil {
				t.Errorf("%s: the oldest connection is still open", name)
			}
			p.expectControlIsServed()
			p.expect(working, 200, time.Hour)
		})
	}
}

func TestABodyOfTinyKeysIsRefusedUnbuilt(t *testing.T) {
	var body strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&body, `"%x":0,`, i)
	}
	s := newRecorder()
	s.settings.MaxRequestBytes = 32 << 20
	var w *httptest.ResponseRecorder
	allocations := testing.AllocsPerRun(1, func() { w = s.serve(request(t, create, "{"+body.String()+`"":0}`)) })
	if wantRefusal(t, w, 422, api.CodeInvalidRequest); allocations > 1000 {
		t.Errorf("%v allocations", allocations)
	}
	if w := s.serve(request(t, create, fmt.Sprintf(`{"text":%q}`, &body))); w.Code != 200 {
		t.Errorf("commas in a string: got %d %s", w.Code, w.Body)
	}
}
