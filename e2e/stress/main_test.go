//go:build stress

// Package stress holds the long tests of crashes and limits. Run it with sudo make stress.
//
// RUN=TestLifetimes or RUN=TestLimits picks one part.
//
// These variables size a run:
//
//	STRESS_LIFETIMES         1000  session lifetimes
//	STRESS_CALLERS           16    that run at once
//	STRESS_DAEMON_KILLS      25    for each 1000 lifetimes, unless set
//	STRESS_CONTAINERD_KILLS  5     likewise
//	STRESS_ROUNDS            20    times that each limit is hit, at each CPU share
//	STRESS_SEED              1     picks the lifetimes, their data and the moments of the kills
package stress

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// summary is printed last, below any failure's log.
var summary []string

func TestMain(m *testing.M) {
	code := harness.Main(m)
	for _, line := range summary {
		fmt.Println(line)
	}
	os.Exit(code)
}

func report(topic, format string, args ...any) {
	summary = append(summary, fmt.Sprintf("%-22s", topic)+fmt.Sprintf(format, args...))
}

// size reads a variable of the package comment.
func size(t *testing.T, name string, fallback, least int) int {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > 1_000_000 {
		t.Fatalf("%s is %q: set a whole number from %d to 1000000", name, text, least)
	}
	return n
}
