package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// sendAndStall sends text on a new connection, and then neither writes nor reads.
func sendAndStall(t *testing.T, d *harness.Daemon, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", d.Address)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, err = io.WriteString(conn, text)
	check(t, err)
	return conn
}

func requestHead(d *harness.Daemon, route string, length int) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", route, d.Token, length)
}

// awaitStatus gives the status that the daemon logs for the first request to a route.
func awaitStatus(t *testing.T, d *harness.Daemon, route string) (status string) {
	t.Helper()
	eventually(t, "the end of "+route, func() bool {
		for _, record := range d.Records("request") {
			if record["route"] == route {
				status = fmt.Sprint(record["status"])
				return true
			}
		}
		return false
	})
	return status
}

func expectANewcomerIsServed(d *harness.Daemon) {
	d.Do("GET /readyz", "").OK()
	s := d.Session()
	s.Exec("echo served").Prints("served\n")
	s.Delete()
}

func TestManyLargeBodiesAtOnce(t *testing.T) {
	const callers, size = 48, 8 << 20 // Read all at once, they would take over 1 GB.
	d := start(t, fmt.Sprint("SANDBOX_MAX_REQUEST_BYTES=", size))
	s := d.Session()
	content := strings.Repeat("x", size-100)
	body := `{"path":"big","content":"` + content + `"}`
	var uploads sync.WaitGroup
	defer uploads.Wait()
	for range callers {
		conn := sendAndStall(t, d, requestHead(d, "PUT /sessions/"+s.ID+"/files", len(body)))
		uploads.Go(func() {
			var status int
			_, sendErr := io.Copy(conn, io.LimitReader(strings.NewReader(body), size))
			_, err := fmt.Fscanf(conn, "HTTP/1.1 %d", &status)
			if status != 200 && status != 503 {
				t.Errorf("upload: status %d, %v", status, errors.Join(sendErr, err))
			}
		})
	}
	expectANewcomerIsServed(d)
	uploads.Wait()
	s.Exec("wc -c <big").Prints(fmt.Sprintln(len(content)))
	d.ExpectPeakBelow(300)
}

func TestABodyOfMillionsOfKeys(t *testing.T) {
	d := start(t)
	var body strings.Builder
	for i := range 2_500_000 {
		fmt.Fprintf(&body, `"%x":0,`, i)
	}
	d.Do("POST /sessions", "{"+body.String()+`"":0}`).Refused(422, api.CodeInvalidRequest, "fields and items")
	d.ExpectPeakBelow(150)
}

func TestRepliesThatNobodyReads(t *testing.T) {
	const readers, size = 64, 8 << 20 // Kept whole, they would take over 500 MB.
	d := start(t, fmt.Sprint("SANDBOX_MAX_READ_BYTES=", size), fmt.Sprint("SANDBOX_MAX_REQUEST_BYTES=", size), "SANDBOX_MAX_CONCURRENCY=2")
	s := d.Session()
	s.Run(fmt.Sprintf("open('big', 'w').write('x' * %d)", size)).OK()
	var conns []net.Conn
	for range readers {
		conns = append(conns, sendAndStall(t, d, requestHead(d, "GET /sessions/"+s.ID+"/files?path=big", 0)))
	}
	for _, conn := range conns {
		_, err := conn.Read(make([]byte, 1))
		check(t, err)
	}
	expectANewcomerIsServed(d)
	equal(t, "bytes read", len(s.Read("big")), size)
	d.ExpectPeakBelow(300)
}

func TestStalledConnectionsLockNobodyOut(t *testing.T) {
	d := start(t)
	s := d.Session()
	for range 1000 {
		sendAndStall(t, d, "")
		sendAndStall(t, d, "POST /sessions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n")
	}
	for range 100 {
		sendAndStall(t, d, requestHead(d, "PUT /sessions/"+s.ID+"/files", 32<<20)+"{")
	}
	s.Write("big", strings.Repeat("x", 1<<20))
	expectANewcomerIsServed(d)
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.Pid()))
	check(t, err)
	if len(open) > 1200 {
		t.Errorf("the daemon has %d descriptors open", len(open))
	}
	d.ExpectPeakBelow(150)
}

func TestAHangUpIsSeenBehindABodyThatTheRouteIgnores(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	finish := s.Begin("until test -e go; do sleep 0.1; done") // The snapshot waits for it.
	check(t, sendAndStall(t, d, requestHead(d, "POST /sessions/"+s.ID+"/snapshots", 2)+"{}").Close())
	equal(t, "the status", awaitStatus(t, d, "/sessions/{id}/snapshots"), "499")
	s.Write("go", "")
	given(finish())(t).OK()
	equal(t, "snapshots", len(given(adminOf(d).Snapshots(t.Context()))(t).Snapshots), 0)
}

func TestSlowCallersHarmOnlyThemselves(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	s.Exec("truncate -s 100M big").OK()
	conn := sendAndStall(t, d, requestHead(d, "GET /sessions/"+s.ID+"/files/raw?path=big", 0))
	given(conn.Read(make([]byte, 1)))(t)
	s.Exec("sleep 1").OK() // Nothing shows when the buffers have filled. If they have not, the test only proves less.
	token := &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + d.Token}}}
	terminal, _, err := websocket.Dial(patiently(t), "ws://"+d.Address+"/sessions/"+s.ID+"/terminal", token) //nolint:bodyclose // Dial has.
	check(t, err)
	defer terminal.CloseNow() //nolint:errcheck // The daemon has closed it.

	finish := s.Begin("sleep 4; echo spared") // Longer than the link waits for a cancelled call.
	check(t, conn.(*net.TCPConn).CloseWrite())
	// The daemon closes at too long a message, and nothing here reads or answers that.
	_ = terminal.Write(patiently(t), websocket.MessageBinary, make([]byte, 2<<20))
	given(finish())(t).Prints("spared\n")
}
