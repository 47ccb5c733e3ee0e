package guest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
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

func TestASlowClientGetsTheEndOfAReply(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(err)
	defer client.Close()
	conn, err := listener.AcceptTCP()
	must(err)
	must(errors.Join(conn.SetWriteBuffer(4096), client.SetReadDeadline(time.Now().Add(time.Minute))))

	g := &guest{services: newServices()}
	go g.services.offer(t.Context(), arrival{"model", conn})
	near, far := net.Pipe()
	go func() {
		_ = link.Serve(far, func(req link.Request, s *link.Stream) error { return g.handle(far, req, s) })
	}()
	daemon, err := link.NewClient(t.Context(), near, time.Minute)
	must(err)
	defer daemon.Close()
	const size = 250_000 // It fits the stream's window, and not the sockets' buffers.
	must(daemon.Accept(t.Context(), func(_ string, conn net.Conn) { _, _ = conn.Write(make([]byte, size)) }))

	time.Sleep(6 * time.Second) // The daemon would have reset the stream by now.
	if got, err := io.ReadAll(client); err != nil || len(got) != size {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}
