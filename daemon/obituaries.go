package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const obituaryLife = time.Hour

// obituaries remember for a while why sessions ended, also across a restart.
// Each is a link in this folder from a session's id to the reason, since a link
// is made in one step and takes no block.
type obituaries string

func (o obituaries) path(id string) string { return filepath.Join(string(o), id) }

func (o obituaries) add(id string, reason api.Reason) error {
	if err := os.MkdirAll(string(o), 0o700); err != nil {
		return err
	}
	// A daemon that died before the record was gone has given the true reason.
	if err := os.Symlink(string(reason), o.path(id)); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func (o obituaries) forget(id string) { _ = os.Remove(o.path(id)) } // Most sessions have none.

// prune forgets those that are older than obituaryLife.
func (o obituaries) prune(now time.Time) {
	entries, _ := os.ReadDir(string(o)) // There is no folder before the first.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && now.Sub(info.ModTime()) > obituaryLife {
			o.forget(entry.Name())
		}
	}
}

// explain is the answer to a call for a session that does not exist. Its text
// is the same for all, because older callers compare it.
func (o obituaries) explain(id string) error {
	err := api.Errorf(api.CodeSessionNotFound, "no such session: %s", id)
	if reason, _ := os.Readlink(o.path(id)); reason != "" {
		err.Code, err.Reason = api.CodeSessionEnded, api.Reason(reason)
	}
	return err
}
