//go:build stress

package stress

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// publicHosts are two of the world's mocks, and publicAddresses is where they are.
var (
	publicHosts     = []string{"public.example", "other.example"}
	publicAddresses = []string{harness.Public, harness.Other}
)

// anyNetwork gives a third of the requests a network, and half of those an allow-list.
func anyNetwork(rng *rand.Rand, req api.CreateRequest) api.CreateRequest {
	switch rng.IntN(6) {
	case 0:
		req.Network = true
	case 1:
		req.Network, req.AllowHosts = true, publicHosts[:1]
	}
	return req
}

// useNetwork uploads to a mock by name, and is refused at another that it may not reach. With an
// allow-list it sometimes changes sides first.
func (s *session) useNetwork(ctx context.Context, rng *rand.Rand) error {
	if !s.network {
		return nil
	}
	side, forbidden := rng.IntN(2), harness.Private
	host := publicHosts[side]
	if s.allowed != "" {
		forbidden = publicAddresses[1-side]
		if err := s.allow(ctx, host); err != nil {
			return err
		}
	}
	s.fetches.Add(1)
	text := fmt.Sprint(rng.Uint64())
	command := fmt.Sprintf("curl -sS -X PUT -d %s http://%s/digest --next http://%s/peer", text, host, forbidden)
	const couldNotConnect = 7
	return outcome{api.StatusExited, couldNotConnect, harness.Digest(strings.NewReader(text))}.of(s.exec(ctx, callSeconds, command))
}

func (s *session) allow(ctx context.Context, host string) error {
	if s.allowed == host {
		return nil
	}
	s.allowed = host
	return s.do(ctx, call{name: "allow " + host, deadline: plainDeadline, boots: true, send: func(ctx context.Context) error {
		_, err := s.api.Update(ctx, api.UpdateRequest{AllowHosts: []string{host}})
		return err
	}})
}
