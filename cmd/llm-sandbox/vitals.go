package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
)

// reportVitals logs what the daemon itself holds, at each SIGUSR1.
func reportVitals(ctx context.Context, log *slog.Logger) {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-asked:
				debug.FreeOSMemory()
				var memory runtime.MemStats
				runtime.ReadMemStats(&memory)
				log.Info("vitals", "goroutines", runtime.NumGoroutine(), "heap_bytes", memory.HeapAlloc)
			}
		}
	}()
}
