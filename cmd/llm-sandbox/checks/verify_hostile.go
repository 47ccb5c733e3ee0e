package checks

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// hostile runs a check only in sandboxes that the host has been seen to limit.
func (v *verifier) hostile(check func(context.Context) Finding) func(context.Context) Finding {
	return func(ctx context.Context) Finding {
		if !v.confined {
			return skipped("it is not safe to run without the host's limits")
		}
		found := check(ctx)
		if found.Outcome == Passed {
			if _, err := v.first.output(ctx, "test -s "+v.first.ID); err != nil {
				return failed("a session was harmed: %v", err)
			}
		}
		return found
	}
}

const writeToRoot = `
import errno
for path in "/etc/passwd", "/var/tmp/verify":
    try:
        open(path, "a").close()
        print("written")
    except OSError as error:
        print(errno.errorcode[error.errno])
`

func (v *verifier) writeToRoot(ctx context.Context) Finding {
	result, err := v.second.python(ctx, writeToRoot)
	// Anybody may write to /var/tmp, so only a read-only root refuses that.
	if err == nil && result.Stdout != "EACCES\nEROFS\n" {
		return failed("writes to /etc/passwd and /var/tmp should give EACCES and EROFS: %v", unexpected(result))
	}
	return judged("/etc/passwd refuses a write with EACCES, and /var/tmp with EROFS", err)
}

func (v *verifier) endlessSleep(ctx context.Context) Finding {
	result, err := v.first.Exec(ctx, api.ExecRequest{Command: "sleep 86402", TimeoutSeconds: 1})
	if err != nil {
		return failed("%v", err)
	}
	if result.Status != api.StatusTimedOut {
		return failed("it should have timed out: %v", unexpected(result))
	}
	if err := v.first.expectProcess(ctx, "86402", false); err != nil {
		return failed("it outlived its call: %v", err)
	}
	return passed("it was killed at its deadline")
}

// fillProcessTable ends by itself, so it shows the limit however slow the host is.
const fillProcessTable = `
import os
children = []
try:
    for _ in range(%d):
        children.append(os.posix_spawnp("sleep", ["sleep", "86403"], {}))
except BlockingIOError:
    print("refused after", len(children), "processes")
finally:
    for child in children:
        os.kill(child, 9)
    for child in children:
        os.waitpid(child, 0)
`

func (v *verifier) forkBomb(ctx context.Context) Finding {
	filled, err := v.first.python(ctx, fmt.Sprintf(fillProcessTable, v.first.detail.MaxPids+1))
	if err != nil {
		return failed("%v", err)
	}
	stop := strings.TrimSpace(filled.Stdout)
	if filled.Status == api.StatusOutOfMemory {
		stop = "stopped by the memory limit"
	} else if !strings.HasPrefix(stop, "refused") {
		return failed("nothing held it to %d processes: %v", v.first.detail.MaxPids, unexpected(filled))
	}
	bomb, err := v.first.Exec(ctx, api.ExecRequest{Command: "bomb() { bomb | bomb; }; (bomb); exec sleep 86404", TimeoutSeconds: 1})
	if err != nil {
		return failed("%v", err)
	}
	if bomb.Status != api.StatusTimedOut && bomb.Status != api.StatusOutOfMemory {
		return failed("it should have been killed: %v", unexpected(bomb))
	}
	if err := v.first.expectProcess(ctx, "bomb", false); err != nil {
		return failed("the bomb outlived its call: %v", err)
	}
	return passed("a loop was %.50s, a bomb was killed, and the session goes on", stop)
}

// hogMemory has an end, in case no limit holds.
const hogMemory = `
import time
held = [b"x" * (1 << 20) for _ in range(%d)]
time.sleep(5)
`

func (v *verifier) memoryHog(ctx context.Context) Finding {
	limit := v.second.detail.MemoryMB
	result, err := v.second.python(ctx, fmt.Sprintf(hogMemory, limit+1024))
	if ended, ok := errors.AsType[*api.Error](err); ok && ended.Reason == api.ReasonOutOfMemory {
		return passed("the host ended a session that took over %d MB, and the other goes on", limit)
	}
	if err == nil && result.Status != api.StatusOutOfMemory {
		return failed("it should have been killed at %d MB: %v", limit, unexpected(result))
	}
	return judged(fmt.Sprintf("code that took over %d MB was killed, and the other session goes on", limit), err)
}
