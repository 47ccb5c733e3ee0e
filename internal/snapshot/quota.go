package snapshot

import (
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	mb = 1 << 20
	// maxWait bounds the wait for other checkpoints to be written.
	maxWait = time.Minute
)

var (
	errDiskFull      = api.Errorf(api.CodeDiskFull, "the host has no room for this session's state: free some in SANDBOX_STATE_DIR")
	errOthersWriting = api.Errorf(api.CodeOverloaded, "other checkpoints are still being written: try again")
)

// room is what one checkpoint takes, or may take.
type room struct {
	owner string
	bytes int64
}

// rooms has the room of each checkpoint, by its name.
type rooms map[string]room

// sum gives the bytes of all but the one named, and the part of them that is an owner's.
func (all rooms) sum(owner, but string) (total, own int64) {
	for name, r := range all {
		if name == but {
			continue
		}
		if total += r.bytes; r.owner == owner {
			own += r.bytes
		}
	}
	return total, own
}

// stored gives the room of each checkpoint that is whole.
func (s *Store) stored() (rooms, error) {
	all, err := s.Runtime.Checkpoints()
	whole := rooms{}
	for _, stored := range all {
		if !stored.Partial {
			whole[stored.Name] = room{stored.Owner, stored.Bytes}
		}
	}
	return whole, err
}

// Claim is ClaimFor, for what no key owns.
func (s *Store) Claim(ctx context.Context, name string, bytes int64) (release func(), err error) {
	return s.ClaimFor(ctx, "", name, bytes)
}

// ClaimFor takes a name, and room for that many bytes within the owner's quota and the
// host's, and on the disk. It waits while other claims are all that stands in the way.
func (s *Store) ClaimFor(ctx context.Context, owner, name string, bytes int64) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, errOthersWriting)
	defer cancel()
	for {
		var retry <-chan struct{}
		err := s.withoutExpired(ctx, owner, func() (err error) {
			retry, err = s.tryClaim(name, room{owner, bytes})
			return err
		})
		if err != nil {
			return nil, err
		}
		if retry == nil {
			return func() { s.release(name) }, nil
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// withoutExpired repeats what a key's quota has refused, once the key's expired snapshots
// are gone. The key cannot see those, and should not have to wait for the sweep.
func (s *Store) withoutExpired(ctx context.Context, owner string, try func() error) error {
	if err := try(); api.CodeOf(err) != api.CodeQuotaExceeded {
		return err
	}
	own, _ := s.ListOf(owner)
	_ = s.removeExpired(ctx, own) // What stays still counts, and the sweep logs why.
	return try()
}

// tryClaim gives a channel if the claim has to wait.
func (s *Store) tryClaim(name string, want room) (retry <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims == nil {
		s.claims, s.released = rooms{}, make(chan struct{})
	}
	if _, taken := s.claims[name]; taken {
		return s.released, nil
	}
	if want.bytes > 0 {
		if wait, err := s.checkBesideClaims(name, want); err != nil {
			return nil, err
		} else if wait {
			return s.released, nil // Most checkpoints take less than they have claimed.
		}
	}
	s.claims[name] = want
	return nil, nil
}

// Enlarge raises a claim to that many bytes, or fails. It does not wait.
func (s *Store) Enlarge(name string, bytes int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes <= s.claims[name].bytes {
		return nil
	}
	want := room{s.claims[name].owner, bytes}
	if wait, err := s.checkBesideClaims(name, want); err != nil {
		return err
	} else if wait {
		return errOthersWriting
	}
	s.claims[name] = want
	return nil
}

func (s *Store) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claims, name)
	close(s.released)
	s.released = make(chan struct{})
}

// CheckRoom tells whether the quotas and the disk have room for that many bytes beside the checkpoints that are whole.
func (s *Store) CheckRoom(ctx context.Context, owner string, bytes int64) error {
	return s.withoutExpired(ctx, owner, func() error {
		_, _, err := s.checkBesideStored(room{owner, bytes})
		return err
	})
}

// checkBesideStored also gives the bytes that are stored, and the owner's part of them.
func (s *Store) checkBesideStored(want room) (total, own int64, err error) {
	stored, err := s.stored()
	if total, own = stored.sum(want.owner, ""); err == nil {
		err = s.checkQuotas(want, total, own)
	}
	if err == nil && want.bytes > s.FreeBytes() {
		err = errDiskFull
	}
	return total, own, err
}

// checkBesideClaims says wait if there would be room but for the claims of other names. It needs mu.
func (s *Store) checkBesideClaims(name string, want room) (wait bool, err error) {
	total, own, err := s.checkBesideStored(want)
	claimed, ownClaimed := s.claims.sum(want.owner, name)
	if err != nil || claimed == 0 {
		return false, err
	}
	return s.checkQuotas(want, total+claimed, own+ownClaimed) != nil || want.bytes+claimed > s.FreeBytes(), nil
}

// FreeBytes gives the room on the disk above its floor.
func (s *Store) FreeBytes() int64 {
	if s.quotasLifted.Load() {
		return s.Runtime.FreeBytes()
	}
	return s.Runtime.FreeBytes() - int64(s.Settings().MinFreeMB)*mb
}

// LiftQuotas lets checkpoints take all of the disk from now on. It is for a daemon that is stopping.
func (s *Store) LiftQuotas() { s.quotasLifted.Store(true) }

// checkQuotas takes the bytes that are in use on the host, and the owner's part of them.
func (s *Store) checkQuotas(want room, total, own int64) error {
	if s.quotasLifted.Load() {
		return nil
	}
	settings := s.Settings()
	if key, _ := settings.Keys.Find(want.owner); key != nil && key.MaxSnapshotMB > 0 && own+want.bytes > int64(key.MaxSnapshotMB)*mb {
		return api.Errorf(api.CodeQuotaExceeded, "this may take %d MB, and key %s has %d of its %d MB for snapshots and hibernated sessions "+
			"in use on this host: delete one, or ask the operator to raise --max-snapshot-disk", want.bytes/mb, key.Name, own/mb, key.MaxSnapshotMB)
	}
	if quota := int64(settings.SnapshotQuotaMB); total+want.bytes > quota*mb {
		return api.Errorf(api.CodeDiskFull, "this may take %d MB, and %d of the %d MB for snapshots are taken: delete one, or raise SANDBOX_SNAPSHOT_QUOTA_MB",
			want.bytes/mb, total/mb, quota)
	}
	return nil
}

// checkClaim refuses a checkpoint that has outgrown its claim, unless the quotas
// have room for that too. A sandbox runs on between its claim and its checkpoint.
func (s *Store) checkClaim(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, err := s.stored()
	if err != nil || all[name].bytes <= s.claims[name].bytes {
		return err
	}
	for other, claim := range s.claims {
		if claim.bytes > all[other].bytes {
			all[other] = claim
		}
	}
	written := room{s.claims[name].owner, all[name].bytes}
	total, own := all.sum(written.owner, name)
	return s.checkQuotas(written, total, own)
}
