package fleet

import (
	"context"
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// claimWait bounds the wait for another request with the same key.
const claimWait = time.Minute

// Key stands for an idempotency key.
type Key struct {
	owner  string
	digest [sha256.Size]byte
}

// KeyOf gives the Key that all hosts know a caller's idempotency key by.
func KeyOf(owner, key string) Key { return Key{owner, sha256.Sum256([]byte(key))} }

// Claims sees to it that an idempotency key makes one thing in the whole fleet, with no host in charge.
//
// The host that takes a request marks its key as busy, and then asks all hosts twice. The first round shows that
// no other is busy with the key: of two that mark and then look, one sees the other. So the second round finds
// whatever the key has made. In it, each host also notes the key, and which hosts were absent and so cannot get
// the request. A later try can then tell whether a host that it misses may hold the key. A new key misses nobody,
// and one that has certainly made nothing is forgotten, and so is new again.
type Claims struct {
	mu    sync.Mutex
	busy  map[Key]int
	notes notes
}

// Inquiry is one round of asking about a key.
type Inquiry struct {
	// Note is set in the second round, and Absent then has the node ids that the first has missed.
	Note   bool
	Absent []string
	// Forget is set in a last round, if the request has made nothing.
	Forget bool
}

// Report is what a host knows of a key.
type Report struct {
	// Holds says that it has what the key has made, and Busy that a request with the key is under way there.
	Holds bool `json:"holds,omitempty"`
	Busy  bool `json:"busy,omitempty"`
	// Tried says that it had noted the key before, and Absent is that note.
	Tried  bool     `json:"tried,omitempty"`
	Absent []string `json:"absent,omitempty"`
}

// Begin marks a key as busy until end is called. It is for the host that acts on a request.
func (c *Claims) Begin(key Key) (end func()) {
	end, _ = c.begin(key)
	return end
}

func (c *Claims) begin(key Key) (end func(), alone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy == nil {
		c.busy = map[Key]int{}
	}
	c.busy[key]++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.busy[key]--; c.busy[key] == 0 {
			delete(c.busy, key)
		}
	}, c.busy[key] == 1
}

// Report answers an inquiry. holds is asked last, so that a request that ends meanwhile is seen one way or the other.
func (c *Claims) Report(key Key, q Inquiry, holds func() bool) (r Report) {
	c.mu.Lock()
	if r.Busy = c.busy[key] > 0; q.Note {
		r.Absent, r.Tried = c.notes.add(key, q.Absent)
	} else if q.Forget {
		c.notes.remove(key)
	}
	c.mu.Unlock()
	r.Holds = holds()
	return r
}

// Claim is the right to act on a key.
type Claim struct {
	// Held says that the key has made something already. Holder has it, and is nil for this host.
	Held   bool
	Holder *Peer
	// Absent has the node ids of the peers that must not be sent the request.
	Absent []string
	// Forget tells the hosts that the key has made nothing, so that a later try waits for none of them. It is
	// for a claim that is not Held, before its Release.
	Forget func()
	// Release ends the claim, once the request has had its reply.
	Release func()
}

// Claim waits until no other request in the fleet acts on key. It refuses if a peer that does not answer may
// hold the key. holds looks on this host, and question words an inquiry for a peer, which answers with its Report.
func (c *Claims) Claim(ctx context.Context, key Key, peers Peers, holds func() bool, question func(Inquiry) Question) (Claim, error) {
	inquire := func(peers Peers, q Inquiry) ([]Answer[Report], []string, error) {
		worded := question(q)
		worded.quick = true
		return Gather(ctx, peers, worded, func() (Report, error) {
			r := c.Report(key, q, holds)
			r.Busy = false // That is this claim's own mark.
			return r, nil
		})
	}
	for pause, giveUp := 10*time.Millisecond, time.Now().Add(claimWait); time.Now().Before(giveUp); pause = min(2*pause, time.Second) {
		release, alone := c.begin(key)
		if alone {
			claim, contested, err := tryClaim(peers, inquire)
			if err != nil {
				release()
				return Claim{}, err
			} else if !contested {
				claim.Release = release
				// A host that misses this only refuses more than it must.
				claim.Forget = func() { _, _, _ = inquire(peers.Without(claim.Absent), Inquiry{Forget: true}) }
				return claim, nil
			}
		}
		release()
		select {
		case <-time.After(rand.N(pause)): //nolint:gosec // It only parts two that have seen each other.
		case <-ctx.Done():
			return Claim{}, ctx.Err()
		}
	}
	return Claim{}, api.Errorf(api.CodeOverloaded, "another request with this Idempotency-Key is still under way: try again")
}

func tryClaim(peers Peers, inquire func(Peers, Inquiry) ([]Answer[Report], []string, error)) (claim Claim, contested bool, _ error) {
	var reports []Answer[Report]
	for _, second := range []bool{false, true} {
		answers, missing, err := inquire(peers.Without(claim.Absent), Inquiry{Note: second, Absent: claim.Absent})
		if err != nil {
			return Claim{}, false, err
		}
		reports, claim.Absent = answers, append(claim.Absent, missing...)
		if i := slices.IndexFunc(reports, func(a Answer[Report]) bool { return a.Value.Holds }); i >= 0 {
			return Claim{Held: true, Holder: reports[i].Peer}, false, nil
		}
		if !second && slices.ContainsFunc(reports, func(a Answer[Report]) bool { return a.Value.Busy }) {
			return Claim{}, true, nil
		}
	}
	for _, node := range claim.Absent {
		if slices.ContainsFunc(reports, func(a Answer[Report]) bool { return a.Value.Tried && !slices.Contains(a.Value.Absent, node) }) {
			return Claim{}, false, api.Errorf(api.CodePeerUnavailable,
				"host %s of the fleet cannot be reached, and may have what this Idempotency-Key made before: try again, or send a new key", node)
		}
	}
	return claim, false, nil
}
