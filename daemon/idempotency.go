package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// retryMark is how a retried create is known. It holds hashes, since a key is a secret.
type retryMark struct {
	Key     string `json:"key"`
	Request string `json:"request"`
}

func markOf(req api.CreateRequest) retryMark {
	if req.IdempotencyKey == "" {
		return retryMark{}
	}
	body, _ := json.Marshal(req) // It holds only plain values.
	key, request := sha256.Sum256([]byte(req.IdempotencyKey)), sha256.Sum256(body)
	return retryMark{hex.EncodeToString(key[:]), hex.EncodeToString(request[:])}
}

// openOnce gives the live session that has the order's key, or else opens one.
func (d *Daemon) openOnce(ctx context.Context, o order) (*session, error) {
	if o.mark.Key == "" {
		return d.open(ctx, o)
	}
	leave, err := d.creates.enter(ctx, o.mark.Key)
	if err != nil {
		return nil, err
	}
	defer leave()
	if s := d.withKey(o.mark.Key); s == nil {
		return d.open(ctx, o)
	} else if s.lease.Load().Mark == o.mark {
		return s, nil
	}
	return nil, api.Errorf(api.CodeKeyReused, "this Idempotency-Key has made a session from another request: send the same body, or a new key")
}

func (d *Daemon) withKey(key string) *session {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		if s.lease.Load().Mark.Key == key {
			return s
		}
	}
	return nil
}
