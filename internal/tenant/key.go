package tenant

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// SecretPrefix begins every secret, so that a scanner can find one that has leaked.
const SecretPrefix = "llmsbx_"

// E2BPrefix may take its place, since some of E2B's SDKs send no key without it.
const E2BPrefix = "e2b_"

// e2bForm is longer than E2B's own keys.
var e2bForm = regexp.MustCompile(E2BPrefix + `[0-9a-f]{64}`)

// MayHoldSecret reports whether text has what looks like a secret, in either form.
func MayHoldSecret(text string) bool {
	return strings.Contains(text, SecretPrefix) || e2bForm.MatchString(text)
}

// Key is one team's access: its id, the hash of its secret, and its quotas and rights on each host.
// A Key that a Keyring has given must not be changed.
type Key struct {
	// ID is what owns sessions and snapshots. A new key of the same name has another.
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	SHA256    string    `json:"sha256"`
	Previous  *Previous `json:"previous,omitempty"`
	CreatedAt Time      `json:"created_at"`

	// A quota of 0 is none.
	MaxSessions   int `json:"max_sessions,omitempty"`
	MaxMemoryMB   int `json:"max_memory_mb,omitempty"`
	MaxSnapshotMB int `json:"max_snapshot_mb,omitempty"`

	Network Network `json:"network"`
	// Images and Profiles narrow what the host allows. Nil leaves that as it is, and an empty list allows nothing.
	Images   []string      `json:"images,omitzero"`
	Profiles []api.Profile `json:"profiles,omitzero"`
	Datasets Grant         `json:"datasets,omitempty"`
	Services Grant         `json:"services,omitempty"`
}

// Previous is the secret that a rotation has replaced, which works for a while longer.
type Previous struct {
	SHA256 string `json:"sha256"`
	Until  Time   `json:"until"`
}

// IsCurrent reports whether secret is the key's own, and not the one that a rotation has replaced.
func (k *Key) IsCurrent(secret string) bool { return k.Previous == nil || hash(secret) == k.SHA256 }

// Network is how much of the network a key's sessions may ask for.
type Network string

// The rights to the network.
const (
	NetworkNone   Network = "none"
	NetworkPublic Network = "public"
	// NetworkPrivate is NetworkPublic, and the ranges of SANDBOX_ALLOW_CIDRS that a session names.
	NetworkPrivate Network = "private"
)

// maxQuota keeps later arithmetic far from overflow.
const maxQuota = 1 << 30

var (
	keyID   = regexp.MustCompile(`^[0-9a-f]{16}$`)
	keyName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	keyHash = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// NewKey gives a key with no quotas and the host's rights, and its secret.
func NewKey(name string) (key Key, secret string) {
	key = Key{ID: randomHex(8), Name: name, CreatedAt: Time{time.Now().UTC().Truncate(time.Second)}, Network: NetworkPublic}
	secret = key.Rotate(0)
	return key, secret
}

// Rotate gives the key a new secret. The one before it works for grace longer, and any earlier one no more.
func (k *Key) Rotate(grace time.Duration) (secret string) {
	if k.Previous = nil; grace > 0 {
		k.Previous = &Previous{SHA256: k.SHA256, Until: Time{time.Now().UTC().Add(grace)}}
	}
	secret = SecretPrefix + randomHex(32)
	k.SHA256 = hash(secret)
	return secret
}

// hash needs no salt and no slowness, since a secret has 256 random bits.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(strings.TrimPrefix(secret, SecretPrefix)))
	return hex.EncodeToString(sum[:])
}

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	rand.Read(random)
	return hex.EncodeToString(random)
}

func validKeyName(name string) bool {
	return keyName.MatchString(name) && !strings.HasPrefix(name, SecretPrefix)
}

// Check names the first thing that is wrong with a key. It quotes no hash, where a secret may have been pasted.
func (k *Key) Check() error {
	switch {
	case !validKeyName(k.Name):
		return errors.New("the name should have 1 to 63 letters, digits, '_', '.' or '-', begin with a letter or a digit, and be no secret")
	case !keyID.MatchString(k.ID):
		return errors.New("the id should be 16 lower-case hex digits")
	case !keyHash.MatchString(k.SHA256) || (k.Previous != nil && !keyHash.MatchString(k.Previous.SHA256)):
		return errors.New("sha256 should be 64 lower-case hex digits")
	case min(k.MaxSessions, k.MaxMemoryMB, k.MaxSnapshotMB) < 0 || max(k.MaxSessions, k.MaxMemoryMB, k.MaxSnapshotMB) > maxQuota:
		return fmt.Errorf("a quota should be from 0, which is none, to %d", maxQuota)
	case k.Network != NetworkNone && k.Network != NetworkPublic && k.Network != NetworkPrivate:
		return fmt.Errorf("network should be %s, %s or %s, not %.40q", NetworkNone, NetworkPublic, NetworkPrivate, k.Network)
	case slices.ContainsFunc(k.Images, func(image string) bool { return len(strings.Fields(image)) != 1 || image != strings.TrimSpace(image) }):
		return errors.New("an image should be a name with no space in it")
	}
	for _, profile := range k.Profiles {
		if profile != api.ProfileDefault && profile != api.ProfileStrict && profile != api.ProfileFull {
			return fmt.Errorf("a profile should be default, strict or full, not %.40q", profile)
		}
	}
	if err := k.Datasets.check(); err != nil {
		return fmt.Errorf("datasets: %w", err)
	}
	if err := k.Services.check(); err != nil {
		return fmt.Errorf("services: %w", err)
	}
	return nil
}
