package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	askTimeout     = 5 * time.Second
	maxAnswerBytes = 16 << 20
	// quickTimeout is for a question that a peer answers from memory. One that lets it pass may still answer
	// probes, so for stalledFor it gets no longer than a silent one.
	quickTimeout = 2 * time.Second
	stalledFor   = time.Minute
)

// Question is a request of this host's own, on a caller's behalf. It must do no harm if it arrives twice.
type Question struct {
	Method string
	// Target is the path and the query.
	Target string
	// Header has the caller's credentials.
	Header http.Header

	quick bool
}

// Answer is what one host has said.
type Answer[T any] struct {
	// Peer is nil for this host.
	Peer  *Peer
	Value T
}

// Gather asks all peers at once, while local answers for this host. missing has the node ids of those that
// gave no answer. The error is that of local, or of ctx.
func Gather[T any](ctx context.Context, peers Peers, q Question, local func() (T, error)) (answers []Answer[T], missing []string, err error) {
	values, faults := make([]T, len(peers)), make([]error, len(peers))
	var asking sync.WaitGroup
	asked, cancel := context.WithCancel(ctx)
	defer asking.Wait()
	defer cancel()
	for i, p := range peers {
		asking.Go(func() { faults[i] = p.Ask(asked, q, &values[i]) })
	}
	own, err := local()
	if err != nil {
		return nil, nil, err
	}
	asking.Wait()
	answers = []Answer[T]{{Value: own}}
	for i, p := range peers {
		if faults[i] != nil {
			missing = append(missing, p.Node)
		} else {
			answers = append(answers, Answer[T]{p, values[i]})
		}
	}
	return answers, missing, ctx.Err()
}

// Ask decodes the peer's JSON into answer. It logs the cause of a failure, of which callers learn no more than that.
func (p *Peer) Ask(ctx context.Context, q Question, answer any) error {
	if err := p.reach(ctx); err != nil {
		return err // The probe has logged it.
	}
	timeout := p.timeoutOf(q)
	err := p.ask(ctx, q, timeout, answer)
	if q.quick && err == nil {
		p.setStalled(time.Time{})
	} else if timeout == quickTimeout && ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		p.setStalled(time.Now())
	}
	if err != nil && ctx.Err() == nil {
		p.log.Warn("peer gave no answer", "peer", p.Node, "error", err)
	}
	return err
}

func (p *Peer) timeoutOf(q Question) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !q.quick:
		return askTimeout
	case time.Since(p.stalled) < stalledFor:
		return recheckWait
	default:
		return quickTimeout
	}
}

func (p *Peer) setStalled(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = at
}

func (p *Peer) ask(ctx context.Context, q Question, timeout time.Duration, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, q.Method, p.url.String()+q.Target, nil)
	if err != nil {
		return err
	}
	maps.Copy(r.Header, q.Header)
	reply, err := p.roundTrip(r)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	data, err := io.ReadAll(io.LimitReader(reply.Body, maxAnswerBytes+1))
	switch {
	case err != nil:
		return err
	case len(data) > maxAnswerBytes:
		return fmt.Errorf("its reply is over %d bytes", maxAnswerBytes)
	case reply.StatusCode != http.StatusOK:
		var refusal api.Error
		_ = json.Unmarshal(data, &refusal) // The status is enough.
		return fmt.Errorf("it refused with %d %.40s", reply.StatusCode, refusal.Code)
	}
	return json.Unmarshal(data, answer)
}
