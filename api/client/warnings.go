package client

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// WithWarnings hands warn each of the daemon's warnings, which name a field that it ignored
// or a number that it clamped. Without it they go to slog. Concurrent calls warn concurrently.
func WithWarnings(warn func(ctx context.Context, warning string)) Option {
	return func(c *Client) { c.warn = &warn }
}

func (c *Client) passWarnings(ctx context.Context, header http.Header) {
	for _, joined := range header.Values(api.WarningHeader) {
		for warning := range strings.SplitSeq(joined, ",") { // A proxy may have joined them.
			switch warning = strings.TrimSpace(warning); {
			case warning == "":
			case c.warn != nil:
				(*c.warn)(ctx, warning)
			default:
				slog.WarnContext(ctx, "llm-sandbox changed a request", "warning", warning)
			}
		}
	}
}
