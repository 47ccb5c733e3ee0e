package python

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

const (
	// maxFailures allows for starts of a fork server that a command has disturbed.
	// After that many, the image is taken to have no such Python.
	maxFailures = 3
	// refillDelay lets a call's answer go first, and saves a fork if the session is deleted next.
	refillDelay = 5 * time.Millisecond
	// maxUsers bounds the users who have servers at once.
	maxUsers = 3
)

// slot is the place of a fork server. Runner.mu guards it.
type slot struct {
	user process.User
	// packages are what it imports beside the standard library.
	packages []string
	server   *forkServer
	// wanted says that a script has missed the server, and used that one has taken its spare.
	wanted, used bool
	// retired says that it has made room for another user's, and gets no server again.
	starting, retired bool
	failures          int
	refill            *time.Timer
}

// servers are one user's. Python reads HOME at its start, and so do the packages, so users cannot share them.
type servers struct {
	// small has only the standard library, and so forks faster than large.
	small, large slot
}

// serversOf gives a user's slots. To make room, it stops the servers that were used longest ago.
func (r *Runner) serversOf(user process.User) *servers {
	r.mu.Lock()
	defer r.mu.Unlock()
	own := &servers{small: slot{user: user}, large: slot{user: user, packages: r.boot.Preload}}
	if i := slices.IndexFunc(r.users, func(s *servers) bool { return reflect.DeepEqual(s.small.user, user) }); i >= 0 {
		own = r.users[i]
		r.users = slices.Delete(r.users, i, i+1)
	} else if len(r.users) == maxUsers {
		for _, s := range r.slots()[:2] {
			s.retired = true
			s.stop()
		}
		r.users = slices.Delete(r.users, 0, 1)
	}
	r.users = append(r.users, own)
	return own
}

func (r *Runner) slots() (all []*slot) {
	for _, s := range r.users {
		all = append(all, &s.small, &s.large)
	}
	return all
}

// runWarm has a spare run o in p. If it gives nil, nothing of the script has run.
func (r *Runner) runWarm(p *process.Process, o order, guess func() needs) *process.Child {
	if len(r.boot.Preload) == 0 || turnedOff(o.env) {
		return nil
	}
	needs, own := guess(), r.serversOf(p.User)
	var spare *spare
	if needs != needsNoPackages {
		spare = r.takeSpare(&own.large, o, needs == needsPackages)
	}
	if spare == nil {
		spare = r.takeSpare(&own.small, o, needs == needsNoPackages)
	}
	if spare == nil {
		return nil
	}
	script := spare.run(r.table, p, o)
	if script != nil {
		p.Warm.Store(true)
	}
	return script
}

// takeSpare gives a spare that suits o, or else notes whether the server is wanted.
func (r *Runner) takeSpare(s *slot, o order, want bool) *spare {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.server != nil && s.server.suits(o) {
		s.used = true
		// Back to back, a spare that prepares meanwhile only takes CPU from this script.
		if s.refill != nil {
			s.refill.Stop()
		}
		return s.server.takeSpare()
	}
	if want && s.wanted {
		go r.fill(s) // One command may start many Pythons.
	}
	s.wanted = s.wanted || want
	return nil
}

// SetSessionEnv gives the variables that all calls have.
func (r *Runner) SetSessionEnv(env []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessionEnv = env
}

// Refill replaces the spares that scripts have taken, and starts the servers that they have missed.
func (r *Runner) Refill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.slots() {
		if s.wanted || s.used {
			s.refill = time.AfterFunc(refillDelay, func() { r.refill(s) })
		}
	}
}

func (r *Runner) refill(s *slot) {
	r.mu.Lock()
	wanted := s.wanted
	if s.used && s.server != nil {
		s.server.fork()
	}
	s.used = false
	r.mu.Unlock()
	if wanted {
		r.fill(s)
	}
}

// WarmUp returns when any script of that user would find a spare ready, and reports whether it will.
func (r *Runner) WarmUp(user process.User) bool {
	own := r.serversOf(user)
	var small sync.WaitGroup
	defer small.Wait()
	small.Go(func() { r.fill(&own.small).awaitReady() })
	return r.fill(&own.large).awaitReady()
}

// fill makes sure that a slot's server suits the session, and gives its spare, or nil.
func (r *Runner) fill(s *slot) *spare {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.wanted = false
	// Folders in these two may be relative to a script's own. A spare can apply PYTHONPATH by
	// itself, but a session with a variable for the dynamic linker gets no server.
	hasLinkerVariable := slices.ContainsFunc(r.sessionEnv, func(pair string) bool { return strings.HasPrefix(pair, "LD_") })
	env := slices.DeleteFunc(r.Environ(slices.Concat(s.user.Environ(), r.sessionEnv)), func(pair string) bool { return strings.HasPrefix(pair, "PYTHONPATH=") })
	if len(r.boot.Preload) == 0 || s.starting || s.retired || turnedOff(env) || hasLinkerVariable {
		return nil
	}
	spec := plainSpec(process.Spec{Argv: serverArguments, Env: env, Dir: "/"}, r.boot.Strict)
	executable, _ := spec.Find(program) // The start fails without it.
	if s.server != nil && !s.server.suits(order{executable: executable, env: env}) {
		s.stop()
	}
	if s.server == nil && s.failures < maxFailures {
		s.starting = true
		r.mu.Unlock()
		server, err := r.startForkServer(s, spec, executable)
		r.mu.Lock()
		s.starting, s.server = false, server
		if err == nil {
			s.failures = 0
		} else if !errors.Is(err, errChanged) {
			s.failures++
		}
	}
	if s.retired {
		s.stop()
	}
	if s.server == nil {
		return nil
	}
	return s.server.fork()
}

// DropSpares ends the spares, and waits until they and the finished scripts are gone. Their
// copies of the servers' pages would make a checkpoint larger, and slower to restore.
func (r *Runner) DropSpares() {
	var spares []*spare
	r.mu.Lock()
	for _, s := range r.slots() {
		if s.used = false; s.server != nil && s.server.spare != nil {
			spares, s.server.spare = append(spares, s.server.spare), nil
		}
	}
	r.mu.Unlock()
	for _, s := range spares {
		s.drop(r.table)
	}
	r.table.AwaitEnded(dropTimeout)
}

// StopForkServers gives their memory back, and reports whether there were any.
// Scripts that were forked from them go on.
func (r *Runner) StopForkServers() (had bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.slots() {
		had = had || s.server != nil || s.starting
		if s.starting {
			s.failures-- // The start will fail, which is not the image's doing.
		}
		s.wanted = false
		s.stop()
	}
	r.table.KillHelpers()
	return had
}

func (s *slot) stop() {
	if s.server != nil {
		s.server.close()
		s.server = nil
	}
}
