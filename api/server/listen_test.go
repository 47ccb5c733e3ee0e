package server

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func wantListenError(t *testing.T, address, want string) {
	t.Helper()
	if _, err := Listen(address); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("Listen(%q) = %v, want %q", address, err, want)
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	first := listen(t, "unix:"+path).(*net.UnixListener)
	wantListenError(t, "unix:"+path, "another process")

	first.SetUnlinkOnClose(false)
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	listen(t, "unix:"+path)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("socket: %v, %v", info, err)
	}
}

func TestListenSaysWhatIsWrong(t *testing.T) {
	wantListenError(t, "unix:"+t.TempDir(), "other than a socket")
	wantListenError(t, "unix:", "path of a file")
	wantListenError(t, "unix:@abstract", "path of a file")
	wantListenError(t, "unix:/"+strings.Repeat("a", 107), "107 bytes")
	wantListenError(t, listen(t, "127.0.0.1:0").Addr().String(), "SANDBOX_LISTEN")
}

func TestClientOverBothKindsOfListener(t *testing.T) {
	socket := "unix:" + filepath.Join(t.TempDir(), "s")
	tcp := listen(t, "127.0.0.1:0")
	for address, listener := range map[string]net.Listener{socket: listen(t, socket), "http://" + tcp.Addr().String() + "/": tcp} {
		s, log := newRecorder(), slog.New(slog.DiscardHandler)
		srv := NewHTTPServer(New(s, log), log)
		go func() { _ = srv.Serve(listener) }()

		c, err := client.New(address, testToken)
		if err != nil {
			t.Fatal(err)
		}
		sandbox, err := c.Create(t.Context(), api.CreateRequest{})
		if err != nil {
			t.Fatal(err)
		}
		if file, err := sandbox.ReadFileStart(t.Context(), "p+q%20&\n", 3); err != nil || file.Path != "p+q%20&\n" {
			t.Errorf("%s: read %+v, %v", address, file, err)
		}
		if listing, err := sandbox.ListFiles(t.Context(), ""); err != nil || listing.Path != api.Workspace {
			t.Errorf("%s: listed %+v, %v", address, listing, err)
		}
		if err := sandbox.WriteFile(t.Context(), "a", []byte("\xff\x00"), client.WithMode(0o044)); err != nil {
			t.Error(err)
		}
		if err := srv.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		if want := (written{"a", "\xff\x00", "44"}); s.got != want {
			t.Errorf("%s: wrote %#v, want %#v", address, s.got, want)
		}
	}
}
