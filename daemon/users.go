package daemon

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

type actorKey struct{}

// actor is whom a call acts as.
type actor struct {
	user       string
	privileged bool
}

// WithUser has the file calls and terminals under ctx act as that account of their session.
func WithUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor{user: user})
}

// WithPrivilegedUser is WithUser, but file calls have root's rights. What they make belongs to user.
func WithPrivilegedUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor{user, true})
}

func actorOf(ctx context.Context) actor {
	a, _ := ctx.Value(actorKey{}).(actor)
	return a
}

// checkUser refuses a field that names a user where a session has only one.
func checkUser(profile api.Profile, field, user string) error {
	if user == "" || profile == api.ProfileFull {
		return nil
	}
	return api.Errorf(api.CodeNotSupported, `%s needs the full profile, and this session has the %s one: create one with "profile": "full"`, field, profile)
}

// findAs is find for a call that acts as user.
func (d *Daemon) findAs(ctx context.Context, id, user string) (*session.Session, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s, checkUser(session.Profile(s.Shape), "user", user)
}
