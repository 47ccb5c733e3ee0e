package client

import "net/url"

// As gives a copy of the client whose commands, scripts, terminals and file calls act as
// that account, unless a request names another. Only the full profile has accounts.
func (c *Client) As(user string) *Client {
	as := *c
	as.user = user
	return &as
}

// As is [Client.As] for one session.
func (s *Session) As(user string) *Session { return s.client.As(user).Session(s.ID) }

// userTarget is target for a route that takes the user in its query.
func (s *Session) userTarget(route string, query url.Values) string {
	if s.client.user != "" {
		query.Set("user", s.client.user)
	}
	return s.target(route, query)
}
