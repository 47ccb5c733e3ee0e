package daemon

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// minWarmMemoryMB is the least memory in which a warm Python leaves room for work.
const minWarmMemoryMB = 256

// shapeOf applies the defaults and the ceilings to a request.
func shapeOf(s *Settings, req api.CreateRequest) runtime.Shape {
	shape := runtime.Shape{
		MemoryMB: max(min(cmp.Or(req.MemoryMB, api.DefaultMemoryMB), s.MaxMemoryMB), api.MinMemoryMB),
		CPUs:     max(min(cmp.Or(req.CPUs, api.DefaultCPUs), s.MaxCPUs), api.MinCPUs),
		DiskMB:   min(cmp.Or(req.DiskMB, s.DiskMB), max(s.MaxDiskMB, s.DiskMB)),
		Pids:     s.MaxPids,
		Strict:   req.Profile == api.ProfileStrict,
		Network:  req.Network,
	}
	if shape.MemoryMB >= minWarmMemoryMB {
		shape.Preload = strings.Join(s.Preload, " ")
	}
	return shape
}

// clampSeconds applies a default and a ceiling to a caller's timeout.
func clampSeconds(asked, fallback, ceiling int) time.Duration {
	return time.Duration(min(cmp.Or(asked, fallback), ceiling)) * time.Second
}

// checkNetwork refuses a request for the network that cannot be met as it stands.
func checkNetwork(s *Settings, network bool, allowHosts []string) error {
	if network && !s.Network {
		return api.Errorf(api.CodeNetworkDisabled, "this host gives sessions no network: leave out network, or set SANDBOX_NETWORK=1")
	}
	if allowHosts != nil && !network {
		return invalid("value_error", "allow_hosts needs a session with network:true", "allow_hosts")
	}
	_, err := netns.ParseAllowList(allowHosts)
	if entry, ok := errors.AsType[*netns.EntryError](err); ok {
		return invalid("value_error", entry.Err.Error(), "allow_hosts", strconv.Itoa(entry.Index))
	}
	return err
}

// invalid refuses one field of a request's body.
func invalid(kind, message string, field ...string) error {
	return api.Invalid(api.FieldError{Loc: append([]string{"body"}, field...), Type: kind, Msg: message})
}
