package tenant

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// ErrRevoked ends whatever was using a key that has been removed, or a secret that has been replaced.
var ErrRevoked = api.Errorf(api.CodeUnauthorized, "this key has been removed or rotated: ask the operator for a new one")

// Keyring is the keys in force, which follow their file. A nil Keyring has none, and requires none.
type Keyring struct {
	path string
	// marker is a file that says that this host has had keys. So the loss of theirs opens nothing.
	marker string

	// inUse is closed once keys are required.
	inUse chan struct{}

	// reading is held while the file is read, so that no request is judged by keys that are known to be old.
	reading sync.Mutex
	stamp   stamp
	fault   error // of the file as stamp found it
	marked  bool
	changes int

	// mu comes after reading, and is held over no wait.
	mu      sync.Mutex
	keys    map[string]*entry // by id
	secrets map[string]*entry // by hash
	graced  []Previous        // those of the secrets that will expire
}

// entry is a key, or one of its secrets, for as long as that is valid.
type entry struct {
	key    *Key
	life   context.Context
	revoke context.CancelCauseFunc
}

// stamp tells one state of a file from the next.
type stamp struct {
	device, inode     uint64
	size              int64
	modified, changed syscall.Timespec
	err               error
}

// Open reads the keys file at path, which need not exist.
func Open(path, marker string) (*Keyring, error) {
	r := &Keyring{path: path, marker: marker, inUse: make(chan struct{})}
	if _, err := os.Lstat(marker); !errors.Is(err, fs.ErrNotExist) {
		r.marked = true
		close(r.inUse)
	}
	_, err := r.Refresh()
	return r, err
}

// InUse is closed once keys are required. Until then a change of the file has nothing to revoke.
func (r *Keyring) InUse() <-chan struct{} { return r.inUse }

func (r *Keyring) isInUse() bool {
	select {
	case <-r.inUse:
		return true
	default:
		return false
	}
}

// Refresh reads the file if it has changed, and gives the number of changes so far. While
// the file is damaged it gives the reason, and the keys stay as they were.
func (r *Keyring) Refresh() (changes int, err error) {
	if r == nil {
		return 0, nil
	}
	r.reading.Lock()
	defer r.reading.Unlock()
	var info syscall.Stat_t
	statErr := syscall.Stat(r.path, &info)
	// A fault may have passed although the file is the same, such as a lack of descriptors.
	_, mayPass := errors.AsType[*fs.PathError](r.fault)
	if now := (stamp{info.Dev, info.Ino, info.Size, info.Mtim, info.Ctim, statErr}); now != r.stamp || mayPass {
		r.stamp, r.fault = now, r.read()
	}
	r.expire()
	return r.changes, errors.Join(r.fault, r.mark())
}

func (r *Keyring) read() error {
	keys, err := ReadFile(r.path)
	if _, noName := os.Lstat(r.path); errors.Is(noName, fs.ErrNotExist) {
		keys, err = nil, nil
	} else if !r.isInUse() {
		close(r.inUse)
	}
	if err == nil {
		r.replace(keys)
		r.changes++
	}
	return err
}

func (r *Keyring) mark() error {
	if r.marked || !r.isInUse() {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(r.marker), 0o700)
	if err == nil {
		err = os.WriteFile(r.marker, nil, 0o600)
	}
	if r.marked = err == nil; !r.marked {
		return fmt.Errorf("note that this host has keys: %w", err)
	}
	return nil
}

// expire revokes the previous secrets whose time is up.
func (r *Keyring) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.graced = slices.DeleteFunc(r.graced, func(p Previous) bool {
		over := time.Now().After(p.Until.Time)
		if over {
			r.secrets[p.SHA256].revoke(ErrRevoked)
			delete(r.secrets, p.SHA256)
		}
		return over
	})
}

// replace revokes what keys lacks, and leaves the rest undisturbed.
func (r *Keyring) replace(keys []Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.graced = nil
	byID, byHash := map[string]*entry{}, map[string]*entry{}
	for _, key := range keys {
		byID[key.ID] = carry(r.keys, key.ID, &key)
		byHash[key.SHA256] = carry(r.secrets, key.SHA256, &key)
		if p := key.Previous; p != nil && time.Now().Before(p.Until.Time) {
			byHash[p.SHA256] = carry(r.secrets, p.SHA256, &key)
			r.graced = append(r.graced, *p)
		}
	}
	for _, left := range []map[string]*entry{r.keys, r.secrets} {
		for _, e := range left {
			e.revoke(ErrRevoked)
		}
	}
	r.keys, r.secrets = byID, byHash
}

// carry takes the entry of that name out of old if it is the same key's, and else makes one.
func carry(old map[string]*entry, name string, key *Key) *entry {
	if e := old[name]; e != nil && e.key.ID == key.ID {
		delete(old, name)
		e.key = key
		return e
	}
	e := &entry{key: key}
	e.life, e.revoke = context.WithCancelCause(context.Background())
	return e
}

// Required reports whether there are keys, or have been. Nobody may then call without credentials.
func (r *Keyring) Required() bool {
	if r == nil {
		return false
	}
	if !r.isInUse() {
		_, _ = r.Refresh() // A file with a fault counts as one with keys.
	}
	return r.isInUse()
}

// Authenticate gives the key that has that secret, or nil, and a context that ends when the secret stops working.
func (r *Keyring) Authenticate(secret string) (*Key, context.Context) {
	if r == nil || !strings.HasPrefix(secret, SecretPrefix) {
		return nil, nil
	}
	digest := hash(secret) // The time that its lookup takes says nothing of a secret.
	_, _ = r.Refresh()     // After a fault the keys are as they were.
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.secrets[digest].unpack()
}

// Find gives the key that has that id, or nil, and a context that ends when it is removed.
func (r *Keyring) Find(id string) (*Key, context.Context) {
	if r == nil {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keys[id].unpack()
}

func (e *entry) unpack() (*Key, context.Context) {
	if e == nil {
		return nil, nil
	}
	return e.key, e.life
}

// Name gives the name of the key that has that id, or the id if there is none.
func (r *Keyring) Name(id string) string {
	if key, _ := r.Find(id); key != nil {
		return key.Name
	}
	return id
}

// Keys gives the keys in force, in no order.
func (r *Keyring) Keys() (keys []*Key) {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.keys {
		keys = append(keys, e.key)
	}
	return keys
}
