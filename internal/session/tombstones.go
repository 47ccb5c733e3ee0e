package session

import (
	"os"
	"path/filepath"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const tombstoneLife = time.Hour

// Tombstones is the folder that says, for an hour and across restarts, that
// sessions have ended and why. Each is a link from a session's id to the reason,
// since a link is made in one step and takes no block.
type Tombstones string

func (t Tombstones) path(id string) string { return filepath.Join(string(t), id) }

func (t Tombstones) set(id string, reason api.Reason) error {
	if err := os.MkdirAll(string(t), 0o700); err != nil {
		return err
	}
	next := t.path(id + "." + string(reason))
	if err := os.Symlink(string(reason), next); err != nil && !os.IsExist(err) {
		return err
	}
	return os.Rename(next, t.path(id))
}

func (t Tombstones) reason(id string) (reason api.Reason, ended bool) {
	if !api.ValidSessionID(id) {
		return "", false
	}
	target, err := os.Readlink(t.path(id))
	return api.Reason(target), err == nil
}

// Remove forgets a session.
func (t Tombstones) Remove(id string) {
	if api.ValidSessionID(id) {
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

// Explain is the answer to a call for a session that does not exist.
func (t Tombstones) Explain(id string) error {
	reason, _ := t.reason(id)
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
