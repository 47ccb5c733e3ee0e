package daemon

import (
	"os"
	"strconv"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestACreateRefusesServicesThatItCannotHave(t *testing.T) {
	withRig(t, func(r *rig) {
		const file = "a: {url: 'http://a.example', env: {BASE: $URL}}\nb: {url: 'http://b.example', env: {BASE: $URL}}"
		r.check(os.WriteFile(r.Settings().ServicesFile, []byte(file), 0o600))
		r.check(r.Settings().ReadServicesFile())
		create := func(services ...api.Service) error {
			_, err := r.Create(r.t.Context(), api.CreateRequest{Services: services})
			return err
		}
		a := api.Service{Name: "a"}
		r.refused(create(api.Service{Name: "c"}), api.CodeServiceNotFound, "no service c")
		r.refused(create(api.Service{Name: "d"}), api.CodeNotAllowed, "SANDBOX_TOKEN_SERVICES")
		r.refused(create(a, a), api.CodeInvalidRequest, "once")
		r.refused(create(a, api.Service{Name: "b"}), api.CodeInvalidRequest, "a and b both set BASE")
		for _, headers := range []map[string]string{
			{"host": "x"}, {"Content_Length": "1"}, {"Transfer-Encoding": "chunked"}, {"Connection": "Authorization"}, {"Upgrade": "h2c"},
			{"X-Forwarded-Host": "x"}, {"X-Original-URL": "/"}, {"Sudo": "root"}, {"X-A": "1\r\nX-B: 2"}, {"X-A": "1", "x-a": "2"}, {"X A": "1"},
		} {
			r.refused(create(api.Service{Name: "a", Headers: headers}), api.CodeInvalidRequest, "services.0.headers")
		}
		// The fake guest is one of the first release.
		r.refused(create(a), api.CodeNotSupported, "services is newer than")
	}, "SANDBOX_TOKEN_SERVICES=a,b,c")
}

func TestOthersCannotTakeAllOfASessionsConnectionsToServices(t *testing.T) {
	conns := newServiceConns()
	for i := range maxHostServiceConns {
		conns.take(strconv.Itoa(i % 16))
	}
	taken := 0
	for taken < 100 && conns.take("late") {
		taken++
	}
	if taken != assuredServiceConns || conns.take("0") {
		t.Errorf("on a full host a session got %d connections", taken)
	}
	for range taken {
		conns.release("late")
	}
	if conns.release("0"); conns.places.Held("late") != 0 || !conns.take("1") {
		t.Error("connections that have ended still count")
	}
}
