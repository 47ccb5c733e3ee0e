package tenant

import "context"

// An owner is the id of a key, or "" for the shared token. A context with no caller is the shared token's.

type callerKey struct{}

type caller struct {
	key      *Key
	operator bool
}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// WithKey has the calls under ctx act as that key.
func WithKey(ctx context.Context, key *Key) context.Context {
	return context.WithValue(ctx, callerKey{}, caller{key: key})
}

// AsOperator lets the calls under ctx use what any key owns.
func AsOperator(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, caller{operator: true})
}

// KeyOf gives the caller's key as it was when the request came, or nil.
func KeyOf(ctx context.Context) *Key { return callerOf(ctx).key }

// OwnerOf gives the owner of what the caller makes.
func OwnerOf(ctx context.Context) string {
	if key := KeyOf(ctx); key != nil {
		return key.ID
	}
	return ""
}

// MayUse reports whether a thing of that owner exists for the caller.
func MayUse(ctx context.Context, owner string) bool {
	return callerOf(ctx).operator || OwnerOf(ctx) == owner
}
