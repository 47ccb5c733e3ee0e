package session

import (
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

var errNoRenewal = api.Errorf(api.CodeDraining, "this host is draining, and the time in which sessions could be renewed is over")

// LimitRenewals lets no renewal move a session's timeout past that time. nil lifts the limit.
func (h *Host) LimitRenewals(limit *time.Time) { h.renewalLimit.Store(limit) }

// limitRenewal gives the timeout that a lease gets when that one is asked for. The limit takes no time from it.
func (h *Host) limitRenewal(l *Lease, asked time.Time) time.Time {
	limit := h.renewalLimit.Load()
	switch {
	case limit == nil || !asked.After(*limit) || !asked.After(l.ExpiresAt):
		return asked
	case l.ExpiresAt.After(*limit):
		return l.ExpiresAt
	}
	return *limit
}
