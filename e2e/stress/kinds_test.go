//go:build stress

package stress

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// kind is one way for a session to live, from its create to its end.
type kind struct {
	name   string
	weight int
	live   func(context.Context, *run, *rand.Rand) error
}

// kinds is the mix of a run. A feature with a lifetime of its own adds a line.
var kinds = []kind{
	{"plain", 5, working(api.CreateRequest{})},
	{"strict", 2, working(api.CreateRequest{Profile: api.ProfileStrict})},
	{"networked", 2, working(api.CreateRequest{Network: true})},
	{"allow-listed", 2, working(api.CreateRequest{Network: true, AllowHosts: publicHosts[:1]})},
	{"context", 2, inContext},
	{"one-shot", 2, oneShot},
	{"timed-out", 2, timingOut},
	{"crashed", 2, crashing},
	{"expired", 2, expiring},
	{"forked", 2, forking},
	{"hibernated", 2, hibernating},
}

func pickKind(rng *rand.Rand) kind {
	var picked kind
	total := 0
	for _, k := range kinds {
		if total += k.weight; rng.IntN(total) < k.weight {
			picked = k
		}
	}
	return picked
}

// working is a session that nothing may end but its caller, and whose background job lives as long.
func working(req api.CreateRequest) func(context.Context, *run, *rand.Rand) error {
	return func(ctx context.Context, r *run, rng *rand.Rand) error {
		return r.with(ctx, req, func(s *session) error {
			if err := s.startJob(ctx); err != nil {
				return err
			}
			if err := s.work(ctx, rng); err != nil {
				return err
			}
			return s.checkJob(ctx)
		})
	}
}

func (s *session) startJob(ctx context.Context) error {
	return prints("").of(s.exec(ctx, callSeconds, "sleep 3600 & echo $! >job.$$ && mv job.$$ job"))
}

func (s *session) checkJob(ctx context.Context) error {
	return prints("sleep\n").of(s.exec(ctx, callSeconds, "cat /proc/$(cat job)/comm"))
}

// work writes files by each route, and reads them all back. It also uses the session's network and
// context, if it has them. Every result depends on the seed, so neither a made-up one nor another
// call's can pass.
func (s *session) work(ctx context.Context, rng *rand.Rand) error {
	for step := range 1 + rng.IntN(4) {
		content := make([]byte, rng.IntN(64<<10))
		for i := range content {
			content[i] = byte(rng.Uint32())
		}
		path := fmt.Sprintf("data/%d", rng.IntN(3)) // few names, so that some writes replace a file
		if err := s.write(ctx, path, content); err != nil {
			return err
		}
		digest, code, copied := fmt.Sprintf("%x  -\n", sha256.Sum256(content)), rng.IntN(100), fmt.Sprintf("copy%d", step)
		// The rename keeps an attempt that was cut off from spoiling the file of the next.
		command := fmt.Sprintf("cp %s tmp.$$ && mv tmp.$$ %s && sha256sum <%[2]s; exit %d", path, copied, code)
		if err := (outcome{api.StatusExited, code, digest}).of(s.exec(ctx, callSeconds, command)); err != nil {
			return err
		}
		s.wrote(copied, content)
		if rng.IntN(4) == 0 {
			script := fmt.Sprintf("import os; print(os.path.getsize(%q))", path)
			if err := prints(fmt.Sprintln(len(content))).of(s.python(ctx, callSeconds, script)); err != nil {
				return err
			}
		}
	}
	return errors.Join(s.checkFiles(ctx), s.useNetwork(ctx, rng), s.useContext(ctx, rng))
}

func oneShot(ctx context.Context, r *run, rng *rand.Rand) error {
	n := rng.IntN(1 << 30)
	req := api.OneShotRequest{RunRequest: api.RunRequest{Code: fmt.Sprintf("print(%d + 1)", n), TimeoutSeconds: callSeconds}}
	return r.do(ctx, call{name: "one-shot run", deadline: bootDeadline, boots: true, send: func(ctx context.Context) error {
		result, err := r.client.RunOnce(ctx, req)
		return prints(fmt.Sprintln(n+1)).of(result.Result, err)
	}})
}

func timingOut(ctx context.Context, r *run, rng *rand.Rand) error {
	return r.with(ctx, api.CreateRequest{}, func(s *session) error {
		if err := s.work(ctx, rng); err != nil {
			return err
		}
		if err := (outcome{api.StatusTimedOut, 124, ""}).of(s.exec(ctx, 1, "sleep 3600")); err != nil {
			return err
		}
		return s.checkFiles(ctx)
	})
}

// crashing has its sandbox killed under a command, which must then give no result.
func crashing(ctx context.Context, r *run, rng *rand.Rand) error {
	return r.with(ctx, anyNetwork(rng, api.CreateRequest{}), func(s *session) error {
		if err := s.work(ctx, rng); err != nil {
			return err
		}
		killed := make(chan error, 1)
		time.AfterFunc(upTo(rng, 300*time.Millisecond), func() { killed <- r.daemon.Crash(s.api.ID) })
		result, err := s.exec(ctx, callSeconds, "sleep 3600")
		if err := <-killed; err != nil {
			return err
		}
		r.crashes.Add(1)
		if err == nil {
			return fmt.Errorf("a killed sandbox gave the result %+v", result)
		}
		return s.endedFor(api.ReasonCrashed, err)
	})
}

// expiring runs into its timeout under a command, neither early nor late.
func expiring(ctx context.Context, r *run, rng *rand.Rand) error {
	seconds := 2 + rng.IntN(3)
	earliest := time.Now().Add(time.Duration(seconds) * time.Second)
	return r.with(ctx, anyNetwork(rng, api.CreateRequest{TimeoutSeconds: seconds}), func(s *session) error {
		result, err := s.exec(ctx, seconds+3, "sleep 3600")
		if err == nil {
			return fmt.Errorf("a command outlived a session of %d s, and gave %+v", seconds, result)
		}
		if early := time.Until(earliest); early > 0 {
			return errors.Join(fmt.Errorf("ended %v early", early), err)
		}
		return s.endedFor(api.ReasonExpired, err)
	})
}

func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}
