package daemon

import (
	"context"
	"math"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

const (
	// fastestWrites, in bytes a second, says how long a look at the disk can be put off.
	fastestWrites = 2 << 30
	minDiskPoll   = 20 * time.Millisecond
	maxDiskPoll   = time.Second

	// Sessions' writes are counted while the disk is within nearFloor of its floor, whenever it has changed by diskStep.
	nearFloor = 2 * fastestWrites
	diskStep  = 16 * mb
	// writeMemory is the time after which a write counts for about a third.
	writeMemory = 30 * time.Second
)

// guardDisk ends the session that is filling the state disk when a quarter of the floor is left.
func (d *Daemon) guardDisk(ctx context.Context) {
	var recent diskWrites
	for wait := maxDiskPoll; session.Sleep(ctx, wait); {
		floor := int64(d.Settings().MinFreeMB) * mb
		_, free, known := d.diskSpace()
		if !known || floor == 0 || free > floor+nearFloor {
			wait, recent = maxDiskPoll, diskWrites{}
			continue
		}
		wait = min(max(time.Duration(float64(free-floor/4)/fastestWrites*float64(time.Second)), minDiskPoll), maxDiskPoll)
		justFull := free < floor/4 && recent.free >= floor/4
		if !recent.at.IsZero() && max(free-recent.free, recent.free-free) < diskStep && !justFull {
			continue
		}
		recent.count(free, free < floor, d.sessions.live())
		if writer := recent.toBlame(); writer != nil && free < floor/4 {
			writer.Log().Warn("the state disk is nearly full, so the session that is filling it is ended", "free_mb", free/mb)
			writer.End(api.ReasonDiskFull)
			select {
			case <-writer.Removed():
			case <-ctx.Done():
			case <-time.After(10 * time.Second):
			}
		}
	}
}

// diskWrites is what has lately taken the disk's free space.
type diskWrites struct {
	// at and free are of the last count.
	at   time.Time
	free int64
	// fall is by how many bytes the free space has lately fallen.
	fall     float64
	sessions map[*session.Session]sessionWrites
}

type sessionWrites struct {
	held int64
	// growth is by how many bytes that has lately grown.
	growth float64
}

func (w *diskWrites) count(free int64, belowFloor bool, live []*session.Session) {
	kept := math.Exp(-time.Since(w.at).Seconds() / writeMemory.Seconds())
	before := w.sessions
	w.fall, w.sessions = w.fall*kept+float64(max(w.free-free, 0)), map[*session.Session]sessionWrites{}
	for _, s := range live {
		// What a wake restores is no growth.
		if s.State() != session.Running {
			continue
		}
		last, seen := before[s]
		now := sessionWrites{last.held, last.growth * kept}
		if !seen || belowFloor || s.Working() { // To ask takes a millisecond.
			now.held, _ = s.DiskHeld()
		}
		if seen || time.Since(s.Lease().CreatedAt) < writeMemory {
			now.growth += float64(max(now.held-last.held, 0))
		}
		w.sessions[s] = now
	}
	for s, last := range before {
		if _, stays := w.sessions[s]; !stays { // Its files have gone with it.
			w.fall = max(w.fall-last.growth*kept, 0)
		}
	}
	w.at, w.free = time.Now(), free
}

// toBlame gives the session that has lately written the most, or nil if most of the fall was not the sessions' doing.
func (w *diskWrites) toBlame() (writer *session.Session) {
	var all, most float64
	for s, writes := range w.sessions {
		if all += writes.growth; writes.growth > most {
			writer, most = s, writes.growth
		}
	}
	if all < diskStep || all < w.fall/2 {
		return nil
	}
	return writer
}
