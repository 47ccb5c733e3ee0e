package session

import (
	"context"
	"net"
	goruntime "runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// connectEndlessly lets a guest name a service as often as it is asked, for that long, and gives how often that was.
func connectEndlessly(t *testing.T, name string, span time.Duration, serve func(context.Context)) int {
	// yamux keeps timers in a sync.Pool, and a timer must not pass from one bubble to the next.
	goruntime.GC()
	goruntime.GC()
	var asked atomic.Int32
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			_ = link.Serve(far, func(req link.Request, s *link.Stream) error {
				if req.Op == link.OpHello {
					return s.Send(link.Hello{Version: link.Version, Level: link.Level})
				}
				asked.Add(1)
				return s.Send(name)
			})
		}()
		guest, err := link.NewClient(t.Context(), near, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		life, end := context.WithCancel(t.Context())
		defer end()
		time.AfterFunc(span, end)
		host := &Host{life: life, ServeService: func(ctx context.Context, _ *Session, _ string, _ net.Conn) { serve(ctx) }}
		s := host.New(runtime.Sandbox{})
		s.guest, s.lease = guest, &Lease{ServicePorts: map[string]uint16{"granted": 15400}}
		s.serveServices()
		time.Sleep(time.Minute) // yamux has goroutines that end by a timer.
	})
	return int(asked.Load())
}

func TestAGuestCannotMakeTheDaemonSpinOnServices(t *testing.T) {
	const want = maxServiceConns + 2*serviceConnRate
	for _, name := range []string{"granted", "other"} {
		if got := connectEndlessly(t, name, 2*time.Second+time.Millisecond, func(context.Context) {}); got != want {
			t.Errorf("naming %s, it was asked %d times in 2 s, want %d", name, got, want)
		}
	}
}

func TestASessionsConnectionsShareOneRateOfRequests(t *testing.T) {
	var allowed atomic.Int32
	connectEndlessly(t, "granted", time.Millisecond, func(ctx context.Context) {
		if ServiceRequests(ctx).AllowN(time.Now(), 100) {
			allowed.Add(100)
		}
	})
	if got := allowed.Load(); got != serviceRequestBurst {
		t.Errorf("%d requests were allowed at once, want %d", got, serviceRequestBurst)
	}
}
