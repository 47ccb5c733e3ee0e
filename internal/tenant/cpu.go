package tenant

// The weights by which the kernel divides the CPUs among sandboxes, in the units of cgroup v2.
const (
	// MaxWeight is that of a session whose owner has used no CPU lately.
	MaxWeight = 10_000
	// busyFactor is how many times less an owner weighs when it uses every CPU. Equal weights would give
	// equal time too, but a short call would wait for its turn at each of its many wake-ups.
	busyFactor = 32
	// recent is the part of an owner's use that the latest period makes up.
	recent = 0.25
	// peakKept is how much of an owner's number of busy sessions counts in the next period too,
	// so that sessions which pause together do not come back with the whole weight each.
	peakKept = 0.9
)

// CPUShares divides the CPUs equally between owners, however many sessions each has, and lets
// one that uses little go first. The zero value is ready.
type CPUShares struct {
	loads map[string]load
}

// load is an owner's recent part of all the CPUs, and its number of busy sessions.
type load struct{ part, busy float64 }

// Next takes the part of all the CPUs that each owner's working sessions have used in one
// more period, and gives the weight for each of that owner's sessions.
func (c *CPUShares) Next(use map[string][]float64) (weights map[string]int) {
	loads := make(map[string]load, len(use))
	weights = make(map[string]int, len(use))
	for owner, parts := range use {
		now, before := loadOf(parts), c.loads[owner]
		l := load{(1-recent)*before.part + recent*min(now.part, 1), max(1, now.busy, peakKept*before.busy)}
		loads[owner], weights[owner] = l, max(1, int(MaxWeight/(1+(busyFactor-1)*l.part)/l.busy))
	}
	c.loads = loads
	return weights
}

// loadOf counts a session that uses less than the others as less than one, since it leaves its weight unused.
func loadOf(parts []float64) (l load) {
	var squares float64
	for _, part := range parts {
		l.part, squares = l.part+part, squares+part*part
	}
	if squares > 0 {
		l.busy = l.part * l.part / squares
	}
	return l
}
