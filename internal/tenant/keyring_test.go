package tenant

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// ringOf gives a keyring with those keys, and a function that replaces its file.
func ringOf(t *testing.T, keys ...Key) (ring *Keyring, store func(...Key)) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys.json")
	store = func(keys ...Key) {
		data, err := Format(keys)
		if err := errors.Join(err, os.WriteFile(path+".next", data, 0o600), os.Rename(path+".next", path)); err != nil {
			t.Fatal(err)
		}
	}
	store(keys...)
	ring, err := Open(path, path+".marker")
	if err != nil {
		t.Fatal(err)
	}
	return ring, store
}

func TestAPreviousSecretEndsWithItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, first := NewKey("team")
		ring, store := ringOf(t, key)
		_, firstLife := ring.Authenticate(first)
		_, keyLife := ring.Find(key.ID)
		second := key.Rotate(time.Hour)
		store(key)
		for _, step := range []struct {
			wait  time.Duration
			works bool
		}{{59 * time.Minute, true}, {2 * time.Minute, false}} {
			time.Sleep(step.wait)
			if got, _ := ring.Authenticate(first); (got != nil) != step.works || (firstLife.Err() == nil) != step.works {
				t.Errorf("the previous secret gives %v and its streams %v, want it to work: %v", got, firstLife.Err(), step.works)
			}
		}
		if got, _ := ring.Authenticate(second); got == nil || keyLife.Err() != nil {
			t.Errorf("the new secret gives %v, and the key has ended with %v", got, keyLife.Err())
		}
		store()
		if _, err := ring.Refresh(); err != nil || !errors.Is(context.Cause(keyLife), ErrRevoked) || !ring.Required() {
			t.Errorf("after its removal: %v, %v, required: %v", err, context.Cause(keyLife), ring.Required())
		}
	})
}

func TestOnlyTheSecretAuthenticates(t *testing.T) {
	key, secret := NewKey("team")
	ring, _ := ringOf(t, key)
	for _, sent := range []string{"", SecretPrefix, key.SHA256, SecretPrefix + key.SHA256, key.ID, secret[len(SecretPrefix):], SecretPrefix + secret, strings.ToUpper(secret)} {
		if got, _ := ring.Authenticate(sent); got != nil {
			t.Errorf("%q is taken for the secret", sent)
		}
	}
}

func TestADamagedKeysFileIsRefused(t *testing.T) {
	key, _ := NewKey("team")
	other, _ := NewKey("other")
	key.MaxSessions, key.Profiles = 3, []api.Profile{api.ProfileStrict}
	good, err := Format([]Key{key, other})
	if err != nil {
		t.Fatal(err)
	}
	for _, tt := range []struct{ old, new, want string }{
		{`"max_sessions"`, `"max_session"`, `unknown field "max_session"`},
		{`"max_sessions": 3`, `"max_sessions": -3`, "key 1: a quota"},
		{`"max_sessions": 3`, `"max_sessions": "3"`, "max_sessions"},
		{`"max_sessions": 3,`, `"max_sessions": 3`, "line 10"},
		{`"max_sessions": 3`, `"max_sessions": 3, "Max_Sessions": 0`, `line 9 has "Max_Sessions" a second time`},
		{`"max_sessions": 3`, `"max_sessions": null`, "line 9 has a null"},
		{`"version": 1`, `"version": 2`, "version 2"},
		{`"strict"`, `"Strict"`, "a profile"},
		{`"public"`, `""`, "network"},
		{`"other"`, `"team"`, "its name is taken"},
		{`"other"`, `"a\nb"`, "key 2: the name"},
		{other.ID, key.ID, "its id is taken"},
		{other.ID, "", "the id"},
		{other.SHA256, key.SHA256, "its secret is taken"},
		{other.SHA256, "", "sha256"},
		{"]\n}", "]\n}{}", "not JSON"},
	} {
		if _, err := parse([]byte(strings.Replace(string(good), tt.old, tt.new, 1))); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("with %s for %s: got %v, want %q", tt.new, tt.old, err, tt.want)
		}
	}
	for size := 1; size < len(good)-1; size++ {
		if _, err := parse(good[:size]); err == nil {
			t.Fatalf("the first %d bytes pass for a file", size)
		}
	}
}

func TestALinkToNothingIsNoAbsenceOfKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.json")
	if err := os.Symlink("unmounted/keys.json", path); err != nil {
		t.Fatal(err)
	}
	if ring, err := Open(path, path+".marker"); err == nil || !ring.Required() {
		t.Errorf("got %v, required: %v", err, ring.Required())
	}
}

func TestChargesNeverExceedAQuota(t *testing.T) {
	key, _ := NewKey("team")
	key.MaxSessions, key.MaxMemoryMB = 5, 1000
	ring, _ := ringOf(t, key)
	ledger := &Ledger{Keys: ring}
	var all sync.WaitGroup
	for seed := range uint64(16) {
		all.Go(func() {
			random, charge := rand.New(rand.NewPCG(seed, 1)), ledger.NewCharge(key.ID)
			defer charge.Release()
			for range 500 {
				if random.IntN(3) == 0 {
					charge.Release()
				} else if err := charge.Hold(1 + random.IntN(400)); err != nil && api.CodeOf(err) != api.CodeQuotaExceeded {
					t.Error(err)
				}
				if used := ledger.Used(key.ID); used.Sessions > key.MaxSessions || used.MemoryMB > key.MaxMemoryMB {
					t.Errorf("%+v is in use", used)
				}
			}
		})
	}
	all.Wait()
	if len(ledger.used) != 0 {
		t.Errorf("%v is still in use", ledger.used)
	}
}
