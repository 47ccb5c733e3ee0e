package session

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

const tombstoneLife = time.Hour

// Tombstones is the folder that says, for an hour and across restarts, that
// sessions have ended and why. Each is a link from a session's id to the reason, with
// "@" and the owner if that is a key, since a link is made in one step and takes no block.
type Tombstones string

func (t Tombstones) path(id string) string { return filepath.Join(string(t), id) }

func (t Tombstones) set(id, owner string, reason api.Reason) error {
	if err := os.MkdirAll(string(t), 0o700); err != nil {
		return err
	}
	next := t.path(id + "." + string(reason))
	if err := os.Symlink(strings.TrimSuffix(string(reason)+"@"+owner, "@"), next); err != nil && !os.IsExist(err) {
		return err
	}
	return os.Rename(next, t.path(id))
}

// reason gives nothing for a session that is not the caller's.
func (t Tombstones) reason(ctx context.Context, id string) (reason api.Reason, ended bool) {
	if !api.ValidSessionID(id) {
		return "", false
	}
	target, err := os.Readlink(t.path(id))
	text, owner, _ := strings.Cut(target, "@")
	if err != nil || !tenant.MayUse(ctx, owner) {
		return "", false
	}
	return api.Reason(text), true
}

// Remove forgets a session of the caller's.
func (t Tombstones) Remove(ctx context.Context, id string) {
	if _, ended := t.reason(ctx, id); ended {
		_ = os.Remove(t.path(id)) // There may be none.
	}
}

// Prune forgets the sessions that ended more than an hour before now.
func (t Tombstones) Prune(now time.Time) {
	entries, _ := os.ReadDir(string(t)) // There is no folder before the first.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && now.Sub(info.ModTime()) > tombstoneLife {
			_ = os.Remove(t.path(entry.Name())) // The next time will do.
		}
	}
}

// Explain is the answer to a call for a session that does not exist, or is not the caller's.
func (t Tombstones) Explain(ctx context.Context, id string) error {
	reason, _ := t.reason(ctx, id)
	return notFound(id, reason)
}

// notFound has the same text for every reason, because older callers compare it.
func notFound(id string, reason api.Reason) error {
	err := api.Errorf(api.CodeSessionNotFound, "no such session: %s", id)
	if reason != "" && reason != Deleted {
		err.Code, err.Reason = api.CodeSessionEnded, reason
	}
	return err
}
