package daemon

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/dataset"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// A shape names a version of each of its data sets, and a version never changes. So the
// pool, templates and checkpoints, which all go by shape, cannot mix two versions up.

// holdDatasets gives a shape its data sets: a snapshot's own versions, or else the current ones.
// They stay on the disk until release, by when the new session must be in the registry.
func (d *Daemon) holdDatasets(o order, from snapshot.Checkpoint, shape *runtime.Shape) (release func(), err error) {
	names := distinct(o.Datasets)
	wanted := names
	if from.Checkpoint != nil {
		names, wanted = from.Shape.DatasetNames(), from.Shape.DatasetRefs()
	}
	// Rights come first, so that a caller cannot probe for names.
	if err := d.checkDatasetRights(o.owner, names); err != nil {
		return nil, err
	}
	refs, release, err := d.datasets.Hold(wanted)
	shape.Datasets = strings.Join(refs, " ")
	return release, err
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func (d *Daemon) checkDatasetRights(owner string, names []string) error {
	for _, name := range names {
		if err := d.checkDatasetRight(owner, name); err != nil {
			return err
		}
	}
	return nil
}

func (d *Daemon) checkDataExists(shape runtime.Shape) error {
	return d.datasets.Check(shape.DatasetRefs())
}

func (d *Daemon) hasOutdatedData(shape runtime.Shape) bool {
	return !d.datasets.AreCurrent(shape.DatasetRefs())
}

// keepDataSwept is a loop of its own, because a large set takes minutes to delete.
func (d *Daemon) keepDataSwept(ctx context.Context) {
	for {
		d.sweepData(ctx)
		if !session.Sleep(ctx, time.Duration(d.Settings().ReconcileSeconds)*time.Second) {
			return
		}
	}
}

// sweepData only logs a fault, so that a damaged set stops no other clean-up.
func (d *Daemon) sweepData(ctx context.Context) {
	if err := d.datasets.Sweep(ctx, d.dataInUse); err != nil && ctx.Err() == nil {
		d.log.Warn("delete old versions of data sets", "error", err)
	}
}

// dataInUse leaves out the templates, which serve only while their versions are current.
func (d *Daemon) dataInUse() (uses dataset.Uses, err error) {
	for _, s := range d.sessions.all() {
		if s.State() == session.Hibernated {
			uses.Stored = append(uses.Stored, s.Shape.DatasetRefs()...)
		} else {
			uses.Mounted = append(uses.Mounted, s.Shape.DatasetRefs()...)
		}
	}
	// After the sessions, because a snapshot is written while its source is in the registry.
	shapes, err := d.snapshots.Shapes()
	for _, shape := range shapes {
		uses.Stored = append(uses.Stored, shape.DatasetRefs()...)
	}
	return uses, err
}
