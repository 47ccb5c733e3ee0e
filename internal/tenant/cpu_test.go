package tenant

import (
	"math"
	"testing"
)

// settle has owners with so many busy sessions compete for all the CPUs, as the kernel would let them.
func settle(shares *CPUShares, sessions map[string]int) (use map[string]CPUUse, weights map[string]int) {
	use = map[string]CPUUse{}
	for owner, n := range sessions {
		use[owner] = CPUUse{Busy: n}
	}
	for range 20 {
		weights = shares.Next(use)
		total := 0
		for owner, n := range sessions {
			total += n * weights[owner]
		}
		for owner, n := range sessions {
			use[owner] = CPUUse{Part: float64(n*weights[owner]) / float64(total), Busy: n}
		}
	}
	return use, weights
}

func TestBusyKeysGetEqualCPUHoweverManySessionsTheyHave(t *testing.T) {
	use, _ := settle(new(CPUShares), map[string]int{"": 1, "few": 3, "many": 100})
	for owner, u := range use {
		if math.Abs(u.Part-1.0/3) > 0.03 {
			t.Errorf("%q has %.2f of the CPUs", owner, u.Part)
		}
	}
}

func TestAKeyThatUsesLittleGoesFirst(t *testing.T) {
	var shares CPUShares
	if _, weights := settle(&shares, map[string]int{"busy": 16, "quiet": 0}); weights["quiet"] != MaxWeight || weights["busy"] != MaxWeight/busyFactor/16 {
		t.Errorf("the weights are %v", weights)
	}
	if _, weights := settle(&shares, map[string]int{"busy": 0, "quiet": 5000}); weights["busy"] < MaxWeight*0.9 || weights["quiet"] != 1 {
		t.Errorf("when the two have changed places, the weights are %v", weights)
	}
}
