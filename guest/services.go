package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	// firstServicePort lies below gVisor's ephemeral ports, where few servers listen.
	firstServicePort = 15400
	// A connection waits this long for the daemon, which may be restarting. At most maxWaiting do.
	daemonWait = 10 * time.Second
	maxWaiting = 512
	// lastBytesWait is for a client to read the end of a reply, once the daemon has closed.
	lastBytesWait = 10 * time.Minute
)

// services listens on a loopback port for each service, and hands the connections to the daemon.
type services struct {
	// arrived has no buffer: a connection passes only to a stream that waits.
	arrived  chan arrival
	waiting  chan struct{}
	patience time.Duration

	mu sync.Mutex
	// ports outlasts the listeners, so that a copy finds a service where its processes expect it,
	// and never another in its place.
	ports    map[string]int
	nextPort int
	// open ends when the listeners close.
	open     context.Context
	closeAll context.CancelFunc
	all      []net.Listener
}

type arrival struct {
	service string
	conn    halfCloser
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func newServices() *services {
	v := &services{
		arrived: make(chan arrival), waiting: make(chan struct{}, maxWaiting), patience: daemonWait,
		ports: map[string]int{}, nextPort: firstServicePort,
	}
	v.open, v.closeAll = context.WithCancel(context.Background())
	return v
}

// listen opens a port for each name.
func (v *services) listen(names []string) (ports link.ServicePorts, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i, name := range names[:min(len(names), len(ports))] {
		listener, err := v.bind(name)
		if err != nil {
			return ports, fmt.Errorf("listen for the service %s: %w", name, err)
		}
		ports[i], v.all = uint16(v.ports[name]), append(v.all, listener)
		go v.accept(v.open, name, listener)
	}
	return ports, nil
}

// bind takes the port that the service has had, or else the next that is free.
func (v *services) bind(name string) (*net.TCPListener, error) {
	for port := v.ports[name]; ; port = 0 {
		if port == 0 {
			port = v.nextPort
			v.nextPort++
		}
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if !errors.Is(err, syscall.EADDRINUSE) {
			v.ports[name] = port
			return listener, err
		}
	}
}

// close is for a copy, which has none of its source's services, and must not repeat its requests.
func (v *services) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closeAll()
	for _, listener := range v.all {
		_ = listener.Close()
	}
	v.all = nil
	v.open, v.closeAll = context.WithCancel(context.Background())
}

func (v *services) accept(open context.Context, name string, listener *net.TCPListener) {
	for open.Err() == nil {
		conn, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // Descriptors have run out, or it is closed.
			continue
		}
		select {
		case v.waiting <- struct{}{}:
			go v.offer(open, arrival{name, conn})
		default:
			_ = conn.Close()
		}
	}
}

// offer waits for the daemon to take a connection, and otherwise answers in its place.
func (v *services) offer(open context.Context, a arrival) {
	defer func() { <-v.waiting }()
	select {
	case v.arrived <- a:
		return
	case <-open.Done():
	case <-time.After(v.patience):
		link.TurnAway(a.conn, a.service, "the daemon is restarting, or this session has too many connections to services: try again")
		linger(a.conn)
		_, _ = io.Copy(io.Discard, a.conn)
	}
	_ = a.conn.Close()
}

// linger ends the writing, and leaves a moment to read on. A close before unread data is a reset, which would lose the reply.
func linger(conn halfCloser) {
	_ = conn.CloseWrite()
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
}

// relay joins a stream to the next connection, until either side closes.
func (v *services) relay(s *link.Stream) error {
	var a arrival
	select {
	case a = <-v.arrived:
	case <-s.Context().Done():
		return nil
	}
	defer a.conn.Close()
	if err := s.Send(a.service); err != nil {
		return err
	}
	stream := s.Raw()
	// The daemon resets a stream whose close is not returned, and with it what a slow client has yet to read.
	context.AfterFunc(s.Context(), func() {
		_ = stream.Close()
		_ = a.conn.SetWriteDeadline(time.Now().Add(lastBytesWait))
	})
	var upload sync.WaitGroup
	defer upload.Wait()
	upload.Go(func() {
		_, _ = io.Copy(stream, a.conn)
		_ = stream.Close()
		_, _ = io.Copy(io.Discard, a.conn)
	})
	_, _ = io.Copy(a.conn, stream) // No frame can follow raw bytes, so no error can be told.
	linger(a.conn)
	return nil
}
