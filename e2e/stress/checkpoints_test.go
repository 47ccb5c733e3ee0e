//go:build stress

package stress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// storable has a small disk, since a checkpoint reserves all of it within the host's quota.
var storable = api.CreateRequest{DiskMB: 64}

// forking stores a session that works on, and then finds in a fork the state of that moment. The
// fork follows its source, because a caller has one slot.
func forking(ctx context.Context, r *run, rng *rand.Rand) error {
	var source string
	var snapshot api.Snapshot
	var files map[string][]byte
	var variables map[string]int
	err := r.with(ctx, anyNetwork(rng, storable), func(s *session) error {
		source, s.variables = s.api.ID, anyContext(rng)
		if err := errors.Join(s.startJob(ctx), s.work(ctx, rng)); err != nil {
			return err
		}
		files, variables = maps.Clone(s.files), maps.Clone(s.variables)
		err := s.do(ctx, call{name: "snapshot", deadline: bootDeadline, boots: true, send: func(ctx context.Context) (err error) {
			snapshot, err = s.api.Snapshot(ctx)
			return err
		}})
		if err != nil {
			return err
		}
		return errors.Join(s.work(ctx, rng), s.checkJob(ctx))
	})
	if err == nil {
		err = r.with(ctx, anyNetwork(rng, api.CreateRequest{Snapshot: snapshot.SnapshotID}), func(fork *session) error {
			fork.files, fork.variables = files, variables
			return errors.Join(fork.checkFiles(ctx), fork.work(ctx, rng), fork.checkJob(ctx))
		})
	}
	return errors.Join(err, r.deleteSnapshotsOf(ctx, source))
}

// deleteSnapshotsOf also finds those whose id went down with a daemon.
func (r *run) deleteSnapshotsOf(ctx context.Context, source string) error {
	admin := client.NewAdmin(r.daemon.AdminSocket())
	return r.do(ctx, call{name: "delete snapshots", deadline: plainDeadline, send: func(ctx context.Context) error {
		list, err := admin.Snapshots(ctx)
		for _, snapshot := range list.Snapshots {
			if err == nil && snapshot.SessionID == source {
				err = r.client.DeleteSnapshot(ctx, snapshot.SnapshotID)
			}
		}
		return err
	}})
}

// hibernating sleeps and wakes between its work, and is sometimes deleted in its sleep.
func hibernating(ctx context.Context, r *run, rng *rand.Rand) error {
	return r.with(ctx, anyNetwork(rng, storable), func(s *session) error {
		s.variables = anyContext(rng)
		if err := errors.Join(s.startJob(ctx), s.work(ctx, rng)); err != nil {
			return err
		}
		for range 1 + rng.IntN(2) {
			if err := s.hibernate(ctx); err != nil {
				return err
			}
			err := s.do(ctx, call{name: "wake", deadline: bootDeadline, boots: true, send: func(ctx context.Context) error {
				_, err := s.api.ReadFile(ctx, "job")
				return err
			}})
			if err != nil {
				return err
			}
			if err := errors.Join(s.checkFiles(ctx), s.work(ctx, rng), s.checkJob(ctx)); err != nil {
				return err
			}
		}
		if rng.IntN(2) == 0 {
			return s.hibernate(ctx)
		}
		return nil
	})
}

func (s *session) hibernate(ctx context.Context) error {
	return s.do(ctx, call{name: "hibernate", deadline: bootDeadline, boots: true, send: func(ctx context.Context) error {
		info, err := s.api.Hibernate(ctx)
		if err == nil && info.State != api.StateHibernated {
			return fmt.Errorf("its state is %q", info.State)
		}
		return err
	}})
}
