package pool

import (
	"maps"
	"slices"
	"time"
)

const (
	// maxKinds bounds the kinds of sandbox that are kept ready, beside the default one.
	maxKinds   = 3
	maxDemands = 64
	// kindLife is how long a create, or a burst of them, is remembered.
	kindLife = 15 * time.Minute
	// A burst is the creates of one kind within burstTime. Only maxBurst of them count.
	burstTime = time.Second
	maxBurst  = 1024
)

// demand is what callers have asked of one kind.
type demand struct {
	count int
	// recent has the creates of the latest burst, oldest first.
	recent []time.Time
	// reached[i] is when a burst last had more than i creates.
	reached []time.Time
}

func (d *demand) note() {
	now := time.Now()
	d.count++
	d.recent = slices.DeleteFunc(d.recent, func(at time.Time) bool { return now.Sub(at) >= burstTime })
	if len(d.recent) < maxBurst {
		d.recent = append(d.recent, now)
	}
	if len(d.reached) < len(d.recent) {
		d.reached = append(d.reached, now)
	}
	for i := range d.recent {
		d.reached[i] = now
	}
}

// burst gives the size of the largest that is remembered.
func (d *demand) burst() int {
	if forgotten := slices.IndexFunc(d.reached, func(at time.Time) bool { return time.Since(at) > kindLife }); forgotten >= 0 {
		return forgotten
	}
	return len(d.reached)
}

// demands has the kinds that were asked for lately.
type demands map[Kind]*demand

func (ds demands) note(kind Kind) {
	if ds[kind] == nil {
		ds[kind] = &demand{}
	}
	ds[kind].note()
}

func (ds demands) burst(kind Kind) int {
	if d := ds[kind]; d != nil {
		return d.burst()
	}
	return 0
}

// kinds gives the kinds to keep ready: the default, and those asked for lately.
// Limits of a caller's own must be asked for twice, since they may never recur.
func (ds demands) kinds(standard Kind) []Kind {
	kinds := []Kind{standard}
	latestFirst := func(a, b Kind) int { return ds[b].reached[0].Compare(ds[a].reached[0]) }
	for i, kind := range slices.SortedFunc(maps.Keys(ds), latestFirst) {
		plain := kind.Shape
		plain.Strict, plain.Network = false, false
		if i >= maxDemands || ds.burst(kind) == 0 {
			delete(ds, kind)
		} else if kind != standard && len(kinds) <= maxKinds && (plain == standard.Shape || ds[kind].count > 1) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}
