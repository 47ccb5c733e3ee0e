package guest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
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
