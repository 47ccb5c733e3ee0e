package e2b

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

var controlRoutes = []Route{
	{Method: http.MethodPost, Pattern: "/sandboxes", Creates: true, Handle: create},
	{Method: http.MethodPost, Pattern: "/v2/sandboxes", Creates: true, Handle: create},
	{Method: http.MethodGet, Pattern: "/v2/sandboxes", Handle: listSandboxes},
	{Method: http.MethodGet, Pattern: "/sandboxes/{id}", Handle: onSandbox(get)},
	{Method: http.MethodDelete, Pattern: "/sandboxes/{id}", Handle: onSandbox(kill)},
	{Method: http.MethodPost, Pattern: "/sandboxes/{id}/connect", Handle: onSandbox(connect)},
	{Method: http.MethodPost, Pattern: "/v2/sandboxes/{id}/connect", Handle: onSandbox(connect)},
	{Method: http.MethodPost, Pattern: "/sandboxes/{id}/timeout", Handle: onSandbox(setTimeout)},
	{Method: http.MethodPost, Pattern: "/sandboxes/{id}/pause", Handle: onSandbox(pause)},
	{Method: http.MethodGet, Pattern: "/sandboxes/{id}/metrics", Handle: onSandbox(metrics)},
	{Method: http.MethodPut, Pattern: "/sandboxes/{id}/network", Handle: onSandbox(updateNetwork)},
	{Method: http.MethodPost, Pattern: "/sandboxes/{id}/snapshots", Handle: onSandbox(makeSnapshot)},
	{Method: http.MethodPost, Pattern: "/sandboxes/{id}/fork", Handle: onSandbox(fork)},
	{Method: http.MethodGet, Pattern: "/snapshots", Handle: listSnapshots},
	{Method: http.MethodDelete, Pattern: "/templates/{snapshot_id}", Handle: deleteSnapshot},
	{Method: http.MethodGet, Pattern: "/templates/aliases/{alias}", Handle: findTemplate},
	{Method: http.MethodGet, Pattern: "/health", Plane: Files, Handle: onSandbox(health)},
}

// onSandbox makes the handler of a route whose sandbox must have been made through this protocol, and reads its body.
func onSandbox[Body any](handle func(*Call, daemon.E2BSession, Body) error) func(*Call) error {
	return func(c *Call) error {
		var body Body
		s, err := c.Core.GetE2B(c.ctx(), c.Session)
		if err = cmp.Or(err, decode(c.Body, &body)); err != nil {
			return err
		}
		return handle(c, s, body)
	}
}

type noBody struct{}

type timeoutField struct {
	Timeout *int `json:"timeout"`
}

// seconds refuses a timeout that the host would cut short, as E2B does.
func (f timeoutField) seconds(settings *daemon.Settings) (int, error) {
	const defaultSeconds = 300
	switch longest := settings.MaxSessionSeconds; {
	case f.Timeout == nil:
		return min(defaultSeconds, longest), nil
	case *f.Timeout < 0 || *f.Timeout > longest:
		return 0, invalid("timeout should be from 0 to %d seconds, which the operator can raise with SANDBOX_MAX_SESSION_SECONDS", longest)
	}
	return max(*f.Timeout, 1), nil
}

func get(c *Call, s daemon.E2BSession, _ noBody) error { return c.reply(http.StatusOK, c.detailOf(s)) }

func kill(c *Call, s daemon.E2BSession, _ noBody) error {
	return c.replyEmpty(c.Core.Delete(c.ctx(), s.SessionID))
}

func health(c *Call, s daemon.E2BSession, _ noBody) error {
	if s.Paused {
		return daemon.ErrPaused
	}
	return c.replyEmpty(nil)
}

type connectRequest struct {
	timeoutField
	memoryField
}

func connect(c *Call, s daemon.E2BSession, body connectRequest) error {
	seconds, err := body.seconds(c.Core.Settings())
	if err = cmp.Or(err, checkMemory(body.Memory)); err != nil {
		return err
	}
	switch wasPaused, err := c.Core.Resume(c.ctx(), s.SessionID, time.Duration(seconds)*time.Second); {
	case err != nil:
		return err
	case wasPaused:
		return c.reply(http.StatusCreated, c.accessTo(s))
	}
	return c.reply(http.StatusOK, c.accessTo(s))
}

func setTimeout(c *Call, s daemon.E2BSession, body timeoutField) error {
	seconds, err := body.seconds(c.Core.Settings())
	if err == nil {
		_, err = c.Core.Update(c.ctx(), s.SessionID, api.UpdateRequest{TimeoutSeconds: seconds})
	}
	return c.replyEmpty(err)
}

type memoryField struct {
	Memory *bool `json:"memory"`
}

func pause(c *Call, s daemon.E2BSession, body memoryField) error {
	if err := checkMemory(body.Memory); err != nil {
		return err
	}
	return c.replyEmpty(c.Core.Pause(c.ctx(), s.SessionID))
}

// metrics gives one sample of the present, if that is within what is asked for. No history is kept.
func metrics(c *Call, s daemon.E2BSession, _ noBody) error {
	// E2B's newest sample is up to sampleAge old, so callers take one as new as that for the present.
	const window, sampleAge = 200 * time.Millisecond, 5
	now := time.Now().Unix()
	start, errStart := c.unixTime("start", 0)
	end, errEnd := c.unixTime("end", now)
	if err := cmp.Or(errStart, errEnd); err != nil {
		return err
	}
	if s.Paused || start > now+1 || end < now-sampleAge || start > end {
		return c.reply(http.StatusOK, []object{})
	}
	first, errFirst := c.Core.Get(c.ctx(), s.SessionID)
	began := time.Now()
	time.Sleep(window)
	last, errLast := c.Core.Get(c.ctx(), s.SessionID)
	if err := cmp.Or(errFirst, errLast); err != nil {
		return err
	}
	at, busy := min(max(now, start), end), (last.Usage.CPUSeconds-first.Usage.CPUSeconds)/time.Since(began).Seconds()/last.CPUs
	return c.reply(http.StatusOK, []object{{
		"timestamp": time.Unix(at, 0).UTC(), "timestampUnix": at, "cpuCount": cpuCount(last), "cpuUsedPct": 100 * min(max(busy, 0), 1),
		"memUsed": last.Usage.MemoryBytes, "memTotal": int64(last.MemoryMB) << 20, "memCache": 0,
		"diskUsed": last.Usage.DiskBytes, "diskTotal": int64(last.DiskMB) << 20,
	}})
}

func (c *Call) unixTime(name string, otherwise int64) (int64, error) {
	text := c.Request.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, invalid("%s should be whole seconds since 1970", name)
	}
	return seconds, nil
}
