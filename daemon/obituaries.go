package daemon

import (
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	obituaryLife  = time.Hour
	maxObituaries = 100_000
)

// obituaries remember for a while why sessions ended. The zero value is ready.
type obituaries struct {
	byID  map[string]obituary
	order []string // oldest first
}

type obituary struct {
	reason api.Reason
	until  time.Time
}

func (o *obituaries) add(id string, reason api.Reason, now time.Time) {
	for len(o.order) > 0 && (len(o.order) >= maxObituaries || now.After(o.byID[o.order[0]].until)) {
		delete(o.byID, o.order[0])
		o.order = o.order[1:]
	}
	if o.byID == nil {
		o.byID = map[string]obituary{}
	}
	o.byID[id] = obituary{reason, now.Add(obituaryLife)}
	o.order = append(o.order, id)
}

func (o *obituaries) forget(id string) { delete(o.byID, id) }

// explain is the answer to a call for a session that does not exist.
func (o *obituaries) explain(id string, now time.Time) error {
	notice := o.byID[id]
	if now.After(notice.until) {
		return api.Errorf(api.CodeSessionNotFound, "no such session: %s", id)
	}
	// The text is that of any missing session, because older callers compare it.
	err := api.Errorf(api.CodeSessionEnded, "no such session: %s", id)
	err.Reason = notice.reason
	return err
}
