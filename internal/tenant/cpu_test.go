package tenant

import (
	"math"
	"slices"
	"testing"
)

// compete has owners with so many computing sessions divide the CPUs by their weights, as the kernel
// would. Each also has the sessions in others, whose use is fixed. It gives the owners' last parts and weights.
func compete(shares *CPUShares, periods int, sessions map[string]int, others map[string][]float64) (parts map[string]float64, weights map[string]int) {
	parts = map[string]float64{}
	for range periods {
		use, total := map[string][]float64{}, 0
		for owner, n := range sessions {
			use[owner] = append(slices.Repeat([]float64{parts[owner] / float64(max(n, 1))}, n), others[owner]...)
		}
		weights = shares.Next(use)
		for owner, n := range sessions {
			total += n * weights[owner]
		}
		for owner, n := range sessions {
			parts[owner] = float64(n*weights[owner]) / float64(max(total, 1))
		}
	}
	return parts, weights
}

func TestBusyKeysGetEqualCPUHoweverManySessionsTheyHave(t *testing.T) {
	polling := map[string][]float64{"few": slices.Repeat([]float64{0.001}, 30)}
	parts, _ := compete(new(CPUShares), 60, map[string]int{"": 1, "few": 3, "many": 100}, polling)
	for owner, part := range parts {
		if math.Abs(part-1.0/3) > 0.04 {
			t.Errorf("%q has %.2f of the CPUs", owner, part)
		}
	}
}

func TestAKeyThatUsesLittleGoesFirst(t *testing.T) {
	var shares CPUShares
	expect := func(when string, weights map[string]int, light, heavy string, times int) {
		if weights[light] < MaxWeight*0.9 || weights[heavy]*times > MaxWeight {
			t.Errorf("%s, the weights are %v", when, weights)
		}
	}
	_, weights := compete(&shares, 40, map[string]int{"a": 16, "b": 0}, nil)
	expect("under steady load", weights, "b", "a", 500)
	_, weights = compete(&shares, 2, map[string]int{"a": 0, "b": 0}, nil)
	expect("after a short pause", weights, "b", "a", 200)
	_, weights = compete(&shares, 40, map[string]int{"a": 0, "b": 5000}, nil)
	expect("when the two have changed places", weights, "a", "b", MaxWeight)
}
