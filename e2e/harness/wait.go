package harness

import (
	"testing"
	"time"
)

// Patience is the usual bound on a wait or call. It only stops hangs, so it allows for a crowded machine.
const Patience = 90 * time.Second

// importPatience bounds what may import an image or fill the build cache, such as a daemon's start.
const importPatience = 5 * time.Minute

// Eventually waits until done is true, and fails the test if that takes longer than [Patience].
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(Patience, done) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
