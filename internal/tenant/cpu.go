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
)

// CPUUse is what an owner's sessions have used in one period.
type CPUUse struct {
	// Part is their part of all the host's CPUs, from 0 to 1.
	Part float64
	// Busy counts those that were at work.
	Busy int
}

// CPUShares divides the CPUs equally between owners, however many sessions each has, and lets
// one that uses little go first. The zero value is ready.
type CPUShares struct {
	used map[string]float64
}

// Next takes each owner's use in one more period, and gives the weight for each of that owner's sessions.
func (c *CPUShares) Next(use map[string]CPUUse) (weights map[string]int) {
	used := make(map[string]float64, len(use))
	weights = make(map[string]int, len(use))
	for owner, u := range use {
		used[owner] = (1-recent)*c.used[owner] + recent*min(u.Part, 1)
		weights[owner] = max(1, int(MaxWeight/(1+(busyFactor-1)*used[owner]))/max(1, u.Busy))
	}
	c.used = used
	return weights
}
