package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

// Patience bounds one step. It is far above what a step takes, so that a slow
// host passes too.
const Patience = 10 * time.Minute

// Service is a running daemon on this host.
type Service struct {
	Public *client.Client
	// Front, if it is set, takes the calls of the sessions that Verify has made through Public.
	Front   *client.Client
	Admin   *client.Admin
	Network netns.Config
	// Secrets are what no sandbox may see.
	Secrets []string
}

// verifier holds the sessions of one run.
type verifier struct {
	Service
	// first and second are the sessions of the current round. The second has little memory.
	first, second *subject
	made          []*client.Session
	// confined is set once the host's limits have been seen to be in force.
	confined bool
}

// subject is a session, with what the admin API says of it.
type subject struct {
	*client.Session
	detail api.SessionDetail
}

func (s *subject) cgroup() cgroup { return cgroup(s.detail.Cgroup) }

// Verify proves on the live service that sessions of each profile are isolated. It
// holds two at a time, and sends nothing off the host. The error is that of
// deleting them: all else is a finding.
func Verify(ctx context.Context, service Service, to Reporter) error {
	v := &verifier{Service: service}
	anyFailed := false
	run := func(name string, check func(context.Context) Finding) Outcome {
		if ctx.Err() != nil {
			return Skipped
		}
		outcome := reportWithin(ctx, Patience, to, name, check)
		anyFailed = anyFailed || outcome == Failed
		return outcome
	}
	round := func(prefix string, first, second []api.Profile) {
		v.confined = false
		if run(prefix+"create", func(ctx context.Context) Finding { return v.create(ctx, first, second) }) != Passed {
			return
		}
		run(prefix+"limits", v.limits)
		run(prefix+"own sandbox", v.ownSandbox)
		run(prefix+"gVisor", v.gVisor)
		run(prefix+"files", v.files)
		run(prefix+"no network", v.noNetwork)
		run(prefix+"no secrets", v.noSecrets)
		if v.first.detail.Profile == api.ProfileFull {
			run(prefix+"capabilities", v.capabilities)
		}
		if v.second.detail.Profile == api.ProfileStrict {
			run(prefix+"strict root", v.hostile(v.writeToRoot))
		}
		run(prefix+"endless sleep", v.hostile(v.endlessSleep))
		run(prefix+"fork bomb", v.hostile(v.forkBomb))
		run(prefix+"memory", v.hostile(v.memoryHog))
		run(prefix+"delete", v.deletion)
	}
	round("", []api.Profile{api.ProfileDefault, api.ProfileStrict}, []api.Profile{api.ProfileStrict, api.ProfileDefault})
	if anyFailed && v.second == nil {
		return v.deleteAll(ctx)
	}
	if full := []api.Profile{api.ProfileFull}; !anyFailed {
		round("full: ", full, full)
	} else {
		run("full: create", func(context.Context) Finding { return skipped("the failures above come first") })
	}
	run("fence", v.fence)
	return v.deleteAll(ctx)
}

func (v *verifier) both() []*subject { return []*subject{v.first, v.second} }

func (v *verifier) pairs() [][2]*subject {
	return [][2]*subject{{v.first, v.second}, {v.second, v.first}}
}

// create makes a round's sessions, each with the first of its profiles that the operator allows.
func (v *verifier) create(ctx context.Context, first, second []api.Profile) Finding {
	var err error
	if v.first, err = v.startAllowed(ctx, 384, first); err == nil {
		v.second, err = v.startAllowed(ctx, 128, second)
	}
	if api.CodeOf(err) == api.CodeProfileNotAllowed {
		return skipped("SANDBOX_ALLOWED_PROFILES does not allow it")
	} else if err != nil {
		return failed("%v", err)
	}
	return passed("%s with the %s profile, and %s with the %s one", v.first.ID, v.first.detail.Profile, v.second.ID, v.second.detail.Profile)
}

func (v *verifier) startAllowed(ctx context.Context, memoryMB int, profiles []api.Profile) (s *subject, err error) {
	for _, profile := range profiles {
		if s, err = v.start(ctx, api.CreateRequest{MemoryMB: memoryMB, Profile: profile}); api.CodeOf(err) != api.CodeProfileNotAllowed {
			break
		}
	}
	return s, err
}

func (v *verifier) start(ctx context.Context, req api.CreateRequest) (*subject, error) {
	req.TimeoutSeconds = int(time.Hour.Seconds())
	session, err := v.Public.Create(ctx, req)
	if err != nil {
		return nil, err
	}
	v.made = append(v.made, session)
	detail, err := v.Admin.Inspect(ctx, session.ID)
	if err != nil {
		return nil, err
	}
	return &subject{cmp.Or(v.Front, v.Public).Session(session.ID), detail}, nil
}

func (v *verifier) deleteAll(ctx context.Context) (err error) {
	for _, session := range v.made {
		err = errors.Join(err, discard(ctx, session))
	}
	return err
}

// discard deletes a session, also after an interrupt.
func discard(ctx context.Context, session *client.Session) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if err := session.Delete(ctx); err != nil {
		return fmt.Errorf("delete session %[1]s: %[2]w: run `llm-sandbox rm %[1]s`", session.ID, err)
	}
	return nil
}

func (s *subject) python(ctx context.Context, code string) (api.Result, error) {
	return s.Run(ctx, api.RunRequest{Code: code, TimeoutSeconds: int(Patience.Seconds())})
}

// output gives what a command prints. It must succeed.
func (s *subject) output(ctx context.Context, command string) (string, error) {
	result, err := s.Exec(ctx, api.ExecRequest{Command: command, TimeoutSeconds: int(Patience.Seconds())})
	if err == nil && result.ExitCode != 0 {
		err = unexpected(result)
	}
	if err != nil {
		return "", fmt.Errorf("`%s` in session %s: %w", command, s.ID, err)
	}
	return strings.TrimSpace(result.Stdout), nil
}

// expectProcess waits until the session has, or lacks, a process with word in its command line.
func (s *subject) expectProcess(ctx context.Context, word string, want bool) error {
	// The brackets keep grep from finding itself. It exits with 2 if a process ends meanwhile.
	find := fmt.Sprintf("grep -ls '[%s]%s' /proc/[0-9]*/cmdline; test $? -le 2", word[:1], word[1:])
	for deadline := time.Now().Add(answerTimeout); ; time.Sleep(20 * time.Millisecond) {
		seen, err := s.output(ctx, find)
		if err != nil || (seen != "") == want {
			return err
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the processes with %s in session %s are %.200q", word, s.ID, seen)
		}
	}
}

// unexpected says briefly how a command ended, for a person who expected otherwise.
func unexpected(r api.Result) error {
	return fmt.Errorf("%s with code %d, stdout %.200q, stderr %.200q", r.Status, r.ExitCode, r.Stdout, r.Stderr)
}
