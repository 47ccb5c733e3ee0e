package runtime

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// deadlineName is the file in a sandbox's folder whose time of change is the
// sandbox's deadline. That is set in one step, and read without containerd.
const deadlineName = "deadline"

// SetDeadline tells Expire when a sandbox's time ends.
func (r *Runtime) SetDeadline(id string, at time.Time) error {
	if err := checkName(id); err != nil {
		return err
	}
	file := filepath.Join(r.dir(id), deadlineName)
	if os.Chtimes(file, at, at) == nil {
		return nil
	}
	return errors.Join(os.WriteFile(file+".new", nil, 0o600), os.Chtimes(file+".new", at, at), os.Rename(file+".new", file))
}

// Expire kills the sandboxes whose deadline lies before that time, and gives
// their ids. It needs no daemon, and nothing in a sandbox can hinder it.
func Expire(config Config, before time.Time) (killed []string, err error) {
	r := &Runtime{config: config, cgroups: newHierarchy(Owner(config.StateDir))}
	for _, id := range r.cgroups.ids() {
		info, statErr := os.Stat(filepath.Join(r.dir(id), deadlineName))
		if statErr == nil && info.ModTime().Before(before) && r.Alive(id) {
			err = errors.Join(err, r.Kill(id))
			killed = append(killed, id)
		}
	}
	return killed, err
}
