package mcp

import (
	"context"
	"fmt"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const progressInterval = 2 * time.Second

// reportProgress tells a client that has asked for progress that its call goes on. Nothing is sent once stop has returned.
func reportProgress(ctx context.Context, call *sdk.CallToolRequest) (stop func()) {
	token := call.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for began := time.Now(); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressInterval):
			}
			seconds := time.Since(began).Round(time.Second).Seconds()
			// If the client is gone, the call ends too.
			_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: token, Progress: seconds, Message: fmt.Sprintf("Running for %.0f s", seconds),
			})
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}
