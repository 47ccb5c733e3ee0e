package guest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

func TestAConnectionThatNoDaemonTakesIsAnswered(t *testing.T) {
	v := newServices()
	defer v.close()
	v.patience = time.Millisecond
	ports, err := v.listen([]string{"model"})
	if err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", ports[0]))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != 503 || !strings.Contains(string(body), "service model") {
		t.Errorf("got %s: %s, %v", reply.Status, body, err)
	}
}

func TestAServiceKeepsItsPortAndNeverTakesAnothers(t *testing.T) {
	v := newServices()
	defer v.close()
	source, _ := v.listen([]string{"kept", "dropped", "squatted"})
	v.close()
	squatter, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", source[2]))
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	fork, err := v.listen([]string{"new", "kept", "squatted"})
	if err != nil || fork[1] != source[0] || fork[0] <= source[2] || fork[2] <= fork[0] {
		t.Errorf("the source had %v, and its fork %v, %v", source, fork, err)
	}
}

// unbuffered is a client's connection that takes nothing until the client reads.
type unbuffered struct{ net.Conn }

func (c unbuffered) CloseWrite() error { return c.Close() }

func TestASlowClientGetsTheEndOfAReply(t *testing.T) {
	// yamux keeps timers in a sync.Pool, and a timer must not pass into a bubble or out of it.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		client, conn := net.Pipe()
		defer client.Close()
		g := &guest{services: newServices()}
		g.services.waiting <- struct{}{}
		go g.services.offer(t.Context(), arrival{"model", unbuffered{conn}})
		near, far := net.Pipe()
		go func() {
			_ = link.Serve(far, func(req link.Request, s *link.Stream) error { return g.handle(far, req, s) })
		}()
		daemon, err := link.NewClient(t.Context(), near, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		defer daemon.Close()
		const size = 250_000 // It fits the stream's window.
		if err := daemon.Accept(t.Context(), func(_ string, conn net.Conn) { _, _ = conn.Write(make([]byte, size)) }); err != nil {
			t.Fatal(err)
		}

		time.Sleep(time.Minute) // The daemon would have reset the stream by now.
		if got, err := io.ReadAll(client); err != nil || len(got) != size {
			t.Errorf("got %d bytes, %v", len(got), err)
		}
	})
}
