package daemon

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// keysInterval is how long an open stream may outlast its key. A new request looks at the file itself.
const keysInterval = 100 * time.Millisecond

// followKeys notices a change of the keys file while no request does, and has the sessions' networks follow it.
func (d *Daemon) followKeys(ctx context.Context, seen int, networks map[string]tenant.Network) {
	keys, logged := d.Settings().Keys, ""
	select {
	case <-keys.InUse():
	case <-ctx.Done():
	}
	for session.Sleep(ctx, keysInterval) {
		changes, err := keys.Refresh()
		if err == nil {
			logged = ""
		} else if err.Error() != logged {
			logged = err.Error()
			d.log.Error("follow the keys file", "error", err)
		}
		if changes != seen {
			now := networkRights(keys)
			d.log.Info("keys changed", "keys", len(now))
			for _, s := range d.sessions.live() {
				// Of several changes since the last look, a session may have met one that is undone again.
				if owner := s.Lease().Owner; now[owner] != networks[owner] || changes > seen+1 {
					s.FollowKey()
				}
			}
			seen, networks = changes, now
		}
	}
}

// refreshKeys has an operator's list show what a key command has just done.
func (d *Daemon) refreshKeys() {
	_, _ = d.Settings().Keys.Refresh() // followKeys logs a fault.
}

// networkRights gives the right of each key, by its id.
func networkRights(keys *tenant.Keyring) map[string]tenant.Network {
	rights := map[string]tenant.Network{}
	for _, key := range keys.Keys() {
		rights[key.ID] = key.Network
	}
	return rights
}

// checkRights refuses a sandbox that its owner's key may not have. The shared token has the host's rights.
func (d *Daemon) checkRights(owner, image string, profile api.Profile, network bool) error {
	if owner == "" {
		return nil
	}
	refuse := func(key *tenant.Key, what, flag string) error {
		return api.Errorf(api.CodeNotAllowed, "key %s may not use %s: ask the operator to change its %s", key.Name, what, flag)
	}
	isImage := func(allowed string) bool { return allowed == image || runtime.SameImage(allowed, image) }
	switch key, _ := d.Settings().Keys.Find(owner); {
	case key == nil:
		return tenant.ErrRevoked
	case key.Images != nil && !slices.ContainsFunc(key.Images, isImage):
		return refuse(key, "the image "+image, "--images")
	case key.Profiles != nil && !slices.Contains(key.Profiles, profile):
		return refuse(key, "the "+string(profile)+" profile", "--profiles")
	case network && key.Network == tenant.NetworkNone:
		return refuse(key, "the network", "--network")
	}
	return nil
}

// checkDatasetRight refuses a data set that its owner may not use, whether or not it exists.
func (d *Daemon) checkDatasetRight(owner, name string) error {
	return d.checkGrant(owner, "the data set", name, "datasets", d.Settings().TokenDatasets, func(key *tenant.Key) tenant.Grant { return key.Datasets })
}

// checkServiceRight is checkDatasetRight for a service.
func (d *Daemon) checkServiceRight(owner, name string) error {
	return d.checkGrant(owner, "the service", name, "services", d.Settings().TokenServices, func(key *tenant.Key) tenant.Grant { return key.Services })
}

func (d *Daemon) checkGrant(owner, what, name, right string, ofToken tenant.Grant, ofKey func(*tenant.Key) tenant.Grant) error {
	switch key, _ := d.Settings().Keys.Find(owner); {
	case owner == "" && !ofToken.Allows(name):
		return api.Errorf(api.CodeNotAllowed, "the shared token may not use %s %s: add it to SANDBOX_TOKEN_%s", what, name, strings.ToUpper(right))
	case owner == "":
		return nil
	case key == nil:
		return tenant.ErrRevoked
	case !ofKey(key).Allows(name):
		return api.Errorf(api.CodeNotAllowed, "key %s may not use %s %s: ask the operator to change its --%s", key.Name, what, name, right)
	}
	return nil
}

// checkWake leaves out the network: a session whose key has lost that right wakes, and reaches nothing.
func (d *Daemon) checkWake(l *session.Lease, shape runtime.Shape) error {
	if err := d.checkRights(l.Owner, l.Image, session.Profile(shape), false); err != nil {
		return err
	}
	if err := d.checkDatasetRights(l.Owner, shape.DatasetNames()); err != nil {
		return err
	}
	return d.checkDataExists(shape)
}

// asOwner has a call that bears no key act as the owner of s, until that key is removed.
func (d *Daemon) asOwner(ctx context.Context, s *session.Session) (_ context.Context, done func(), ok bool) {
	owner := s.Lease().Owner
	if owner == "" {
		return ctx, func() {}, true
	}
	key, life := d.Settings().Keys.Find(owner)
	if key == nil {
		return nil, nil, false
	}
	ctx, cancel := context.WithCancelCause(tenant.WithKey(ctx, key))
	unbind := context.AfterFunc(life, func() { cancel(session.ErrNoPreview) })
	return ctx, func() { unbind(); cancel(nil) }, true
}
