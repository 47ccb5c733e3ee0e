package daemon

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

type userKey struct{}

// WithUser has the file calls and terminals under ctx act as that account of their session.
func WithUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

func userOf(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

// checkUser refuses a user where a session has only one.
func checkUser(profile api.Profile, user string) error {
	if user == "" || profile == api.ProfileFull {
		return nil
	}
	return api.Errorf(api.CodeNotSupported, `user needs the full profile, and this session has the %s one: create one with "profile": "full"`, profile)
}

// findAs is find for a call that acts as user.
func (d *Daemon) findAs(ctx context.Context, id, user string) (*session.Session, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s, checkUser(session.Profile(s.Shape), user)
}
