package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

type ownTimeoutKey struct{}

// withOwnTimeout marks calls whose timeout the user did not choose, and so is not warned about.
func withOwnTimeout(ctx context.Context) context.Context {
	return context.WithValue(ctx, ownTimeoutKey{}, true)
}

// showWarnings gives a function that prints each of the service's warnings once.
func showWarnings() func(context.Context, string) {
	var shown sync.Map
	return func(ctx context.Context, warning string) {
		if ctx.Value(ownTimeoutKey{}) != nil && strings.HasPrefix(warning, "timeout_seconds ") {
			return
		}
		if _, again := shown.LoadOrStore(warning, true); !again {
			fmt.Fprintln(os.Stderr, "llm-sandbox: warning:", escape.Text(warning))
		}
	}
}
