package daemon

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// minWarmMemoryMB is the least memory in which a warm Python leaves room for work.
const minWarmMemoryMB = 256

// shapeOf applies the defaults and the ceilings to a request.
func shapeOf(s *Settings, req api.CreateRequest) runtime.Shape {
	profile, memoryMB, diskMB := cmp.Or(req.Profile, s.Profile), api.DefaultMemoryMB, s.DiskMB
	if profile == api.ProfileFull {
		memoryMB, diskMB = api.FullMemoryMB, max(api.FullDiskMB, s.DiskMB)
	}
	shape := runtime.Shape{
		MemoryMB: max(min(cmp.Or(req.MemoryMB, s.MemoryMB, memoryMB), s.MaxMemoryMB), api.MinMemoryMB),
		CPUs:     max(min(cmp.Or(req.CPUs, s.CPUs, api.DefaultCPUs), s.MaxCPUs), api.MinCPUs),
		DiskMB:   min(cmp.Or(req.DiskMB, diskMB), max(s.MaxDiskMB, s.DiskMB)),
		Pids:     s.MaxPids,
		Strict:   profile == api.ProfileStrict,
		Full:     profile == api.ProfileFull,
		User:     req.DefaultUser,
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

// checkProfile refuses a profile that the operator has not allowed. A one-shot run may always be strict, as it is by default.
// Settings that a program has made by itself may have no list, and then allow what they always did.
func checkProfile(s *Settings, o order) error {
	allowed := slices.Contains(s.AllowedProfiles, o.Profile) || (s.AllowedProfiles == nil && o.Profile != api.ProfileFull)
	if allowed || o.Profile == "" || (o.oneShot && o.Profile == api.ProfileStrict) {
		return nil
	}
	return api.Errorf(api.CodeProfileNotAllowed, "the %s profile is not allowed: add it to SANDBOX_ALLOWED_PROFILES", o.Profile)
}

// checkNetwork refuses a request for the network that cannot be met as it stands, or not for that owner.
func checkNetwork(s *Settings, owner string, network bool, allowHosts []string) error {
	if network && !s.Network {
		return api.Errorf(api.CodeNetworkDisabled, "this host gives sessions no network: leave out network, or set SANDBOX_NETWORK=1")
	}
	if allowHosts != nil && !network {
		return invalid("value_error", "allow_hosts needs a session with network:true", "allow_hosts")
	}
	_, err := netns.ParseAllowList(allowHosts)
	if err != nil && owner != "" {
		key, _ := s.Keys.Find(owner)
		if key == nil {
			return tenant.ErrRevoked
		}
		if _, err = config.Network(s).ParseAllowList(allowHosts); err == nil && key.Network != tenant.NetworkPrivate {
			return api.Errorf(api.CodeNotAllowed, "key %s may not name a private range in allow_hosts: ask the operator to change its --network", key.Name)
		}
	}
	if entry, ok := errors.AsType[*netns.EntryError](err); ok {
		return invalid("value_error", entry.Err.Error(), "allow_hosts", strconv.Itoa(entry.Index))
	}
	return err
}

// invalid refuses one field of a request's body.
func invalid(kind, message string, field ...string) error {
	return api.Invalid(api.FieldError{Loc: append([]string{"body"}, field...), Type: kind, Msg: message})
}
