// Package checks examines a host: [Doctor] what it can provide, and [Verify] what
// the service on it really does.
package checks

import (
	"context"
	"fmt"
	"time"
)

// Outcome is how a check went.
type Outcome string

// The outcomes. Only Failed makes a command fail.
const (
	Passed  Outcome = "ok"
	Warning Outcome = "warning"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Finding is the result of one check. Detail may hold a sandbox's text.
type Finding struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// Reporter hears of each check as it begins and as it ends.
type Reporter interface {
	Begin(name string)
	End(Finding)
}

func report(to Reporter, name string, check func() Finding) Outcome {
	to.Begin(name)
	found := check()
	found.Name = name
	to.End(found)
	return found.Outcome
}

// reportWithin is [report] for a check that waits for others.
func reportWithin(ctx context.Context, limit time.Duration, to Reporter, name string, check func(context.Context) Finding) Outcome {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return report(to, name, func() Finding { return check(ctx) })
}

func passed(format string, args ...any) Finding  { return finding(Passed, format, args...) }
func warning(format string, args ...any) Finding { return finding(Warning, format, args...) }
func failed(format string, args ...any) Finding  { return finding(Failed, format, args...) }
func skipped(format string, args ...any) Finding { return finding(Skipped, format, args...) }

func finding(outcome Outcome, format string, args ...any) Finding {
	return Finding{Outcome: outcome, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// judged is for a check whose error says its own fix.
func judged(detail string, err error) Finding {
	if err != nil {
		return failed("%v", err)
	}
	return passed("%s", detail)
}
