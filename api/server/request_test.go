package server

import (
	"reflect"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

const (
	create = "POST /sessions"
	update = "PATCH " + session
	exec   = "POST " + session + "/exec"
	run    = "POST " + session + "/run"
	once   = "POST /run"
	put    = "PUT " + session + "/files"
	get    = "GET " + session + "/files"

	process    = session + "/processes/" + testID
	background = "POST " + session + "/processes"
)

func TestWhatTheDaemonIsAsked(t *testing.T) {
	for _, tt := range []struct {
		line, body string
		want       any
	}{
		{create, ``, api.CreateRequest{}},
		{create, `null`, api.CreateRequest{}},
		{create, "\uFEFF{}\n", api.CreateRequest{}},
		{create, `{"image":null,"unknown":[{}],"CPUS":2}`, api.CreateRequest{}},
		{
			create, `{"image":"a","timeout_seconds":"30","network":"True","memory_mb":128.0,"cpus":" 0.5"}`,
			api.CreateRequest{Image: "a", TimeoutSeconds: 30, Network: true, MemoryMB: 128, CPUs: 0.5},
		},
		{create, `{"network":0,"memory_mb":0,"cpus":0}`, api.CreateRequest{MemoryMB: 64, CPUs: 0.1}},
		{create, `{"memory_mb":-1e30,"cpus":-1}`, api.CreateRequest{MemoryMB: 64, CPUs: 0.1}},
		{
			create, `{"timeout_seconds":99999999999999999999999,"memory_mb":"1e30","cpus":1e999}`,
			api.CreateRequest{TimeoutSeconds: maxNumber, MemoryMB: maxNumber, CPUs: maxNumber},
		},
		{create, `{"profile":"strict"}`, api.CreateRequest{Profile: api.ProfileStrict}},
		{once, `{"code":"1","files":null,"outputs":[]}`, oneShot{req: api.OneShotRequest{RunRequest: api.RunRequest{Code: "1"}}}},
		{
			once, `{"code":"1","timeout_seconds":2,"cpus":2,"profile":"default","outputs":["o"],"files":[{"path":"a","content":"/w==","encoding":"base64","mode":"700"}]}`,
			oneShot{
				api.OneShotRequest{RunRequest: api.RunRequest{Code: "1", TimeoutSeconds: 2}, CPUs: 2, Profile: api.ProfileDefault, Outputs: []string{"o"}},
				[]daemon.Upload{{Path: "a", Content: []byte{0xff}, Mode: new(uint32(0o700))}},
			},
		},
		{once, `{"code":"","snapshot":"` + testID + testID + `"}`, oneShot{req: api.OneShotRequest{Snapshot: testID + testID}}},
		{create, `{"allow_hosts":null}`, api.CreateRequest{}},
		{create, `{"allow_hosts":[]}`, api.CreateRequest{AllowHosts: []string{}}},
		{once, `{"code":"","allow_hosts":["a.example"]}`, oneShot{req: api.OneShotRequest{AllowHosts: []string{"a.example"}}}},
		{create, `{"allow_hosts":[],"allowed_hosts":["a"],"profile":"strict","strict":true}`, api.CreateRequest{AllowHosts: []string{}, Profile: api.ProfileStrict}},
		{create, `{"allowed_hosts":null,"hostname":"a","allow_failure":true}`, api.CreateRequest{}},
		{create, `{"strict":false,"security_profile":"default","whitelist":"no"}`, api.CreateRequest{}},
		{update, `{"allow_hosts":null}`, api.UpdateRequest{}},
		{update, `{"allow_hosts":[]}`, api.UpdateRequest{AllowHosts: []string{}}},
		{update, `{"timeout_seconds":"5","allow_hosts":["a","b"]}`, api.UpdateRequest{TimeoutSeconds: 5, AllowHosts: []string{"a", "b"}}},
		{"DELETE " + session, ``, testID},
		{exec, `{"command":"","workdir":null}`, api.ExecRequest{}},
		{exec, `{"command":"a\ud83d","workdir":"/tmp","timeout_seconds":1}`, api.ExecRequest{Command: "a\uFFFD", Workdir: "/tmp", TimeoutSeconds: 1}},
		{run, `{"code":"1"}`, api.RunRequest{Code: "1"}},
		{run, `{"code":"1","language":"python"}`, api.RunRequest{Code: "1", Language: "python"}},
		{
			create, `{"disk_mb":0,"env":{"A":"b=c"},"labels":{"team/x":""},"renew_on_use":true,"snapshot":"` + testID + testID + `"}`,
			api.CreateRequest{DiskMB: 1, Env: map[string]string{"A": "b=c"}, Labels: map[string]string{"team/x": ""}, RenewOnUse: true, Snapshot: testID + testID},
		},
		{
			exec, `{"argv":["a",""],"command":"","stdin":"/w==","stdin_encoding":"base64","max_output_bytes":9,"truncate":"middle"}`,
			api.ExecRequest{Argv: []string{"a", ""}, CallOptions: api.CallOptions{Stdin: "/w==", StdinEncoding: api.Base64, MaxOutputBytes: 9, Truncate: api.TruncateMiddle}},
		},
		{run, `{"code":"1","context":"a.b","workdir":"sub","env":null}`, api.RunRequest{Code: "1", Context: "a.b", Workdir: "sub"}},
		{"POST " + process + "/stdin", `{"data":"/w==","encoding":"base64","eof":true}`, daemon.Poke{Input: []byte{0xff}, EOF: true}},
		{"POST " + process + "/signal", ``, daemon.Poke{Signal: 15}},
		{"POST " + process + "/signal", `{"signal":"sigint"}`, daemon.Poke{Signal: 2}},
		{"POST " + process + "/signal", `{"signal":9}`, daemon.Poke{Signal: 9}},
		{put, `{"path":"a ","content":"\ufeff\u0000\r\n","mode":null}`, written{"a ", "\uFEFF\x00\r\n", ""}},
		{put, `{"path":"a","content":" /w\r\nA\t= ","encoding":"base64","mode":"0755"}`, written{"a", "\xff\x00", "755"}},
		{put, `{"path":"a","content":"","mode":"000"}`, written{"a", "", "0"}},
		{get + "?path=p%2Bq+;%ff", ``, read{"p+q ;\xff", 0}},
		{get + "?path=a&path=b&max_bytes=7", ``, read{"b", 7}},
		{get + "/list", ``, "/workspace"},
		{get + "/list?path=sub", ``, "sub"},
	} {
		s := newRecorder()
		r := request(t, tt.line, tt.body)
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded") // what curl -d sends
		w := s.serve(r)
		if w.Code != 200 || !reflect.DeepEqual(s.got, tt.want) {
			t.Errorf("%s %s: got %d %#v, want %#v", tt.line, tt.body, w.Code, s.got, tt.want)
		}
		checkAgainstSpec(t, r, w)
	}
}

func TestInvalidRequestsNameEachFault(t *testing.T) {
	long := strings.Repeat("é", 2048)
	for _, tt := range []struct{ line, body, want string }{
		{create, `{"image":ECHO}`, "body json_invalid"},
		{create, `{} {}`, "body json_invalid"},
		{create, "{\"image\":\"\xff\"}", "body json_invalid"},
		{create, `{"cpus":NaN}`, "body json_invalid"},
		{create, `["ECHO"]`, "body model_attributes_type"},
		{create, `{"cpus":"NaN"}`, "body.cpus finite_number"},
		{create, `{"cpus":"0x1p0"}`, "body.cpus float_parsing"},
		{create, `{"timeout_seconds":0}`, "body.timeout_seconds greater_than_equal"},
		{create, `{"timeout_seconds":1.5}`, "body.timeout_seconds int_from_float"},
		{create, `{"timeout_seconds":null}`, "body.timeout_seconds int_parsing"},
		{create, `{"image":1,"network":"ECHO","memory_mb":"ECHO"}`, "body.image string_type, body.network bool_parsing, body.memory_mb int_parsing"},
		{create, `{"profile":"ECHO"}`, "body.profile literal_error"},
		{once, `{"files":{},"outputs":"[]"}`, "body.code missing, body.files list_type, body.outputs list_type"},
		{once, `{"code":"","files":[[],{"path":"a"}],"outputs":[null]}`, "body.files.0 model_attributes_type, body.files.1.content missing, body.outputs.0 string_type"},
		{once, `{"code":"","outputs":[` + strings.Repeat(`"a",`, api.MaxOneShotOutputs) + `"a"]}`, "body.outputs too_long"},
		{create, `{"allow_hosts":"ECHO"}`, "body.allow_hosts list_type"},
		{create, `{"allow_hosts":[` + strings.Repeat(`"a",`, api.MaxAllowHosts) + `"a"]}`, "body.allow_hosts too_long"},
		{update, `{"timeout_seconds":0,"allow_hosts":[null]}`, "body.timeout_seconds greater_than_equal, body.allow_hosts.0 string_type"},
		{update, `{"allow_hosts":["a","` + long + `"]}`, "body.allow_hosts.1 string_too_long"},
		{create, `{"network":true,"allowed_hosts":["ECHO"]}`, "body.allow_hosts missing"},
		{create, `{"network":true,"allow_hosts":null,"allowHosts":[],"whitelist":["ECHO"]}`, "body.allow_hosts missing"},
		{update, `{"Allow-Hosts ":[]}`, "body.allow_hosts missing"},
		{once, `{"code":"","network":true,"allowed_domains":["ECHO"]}`, "body.allow_hosts missing"},
		{create, `{"strict":true}`, "body.profile missing"},
		{once, `{"code":"","Profile":"strict"}`, "body.profile missing"},
		{"DELETE /sessions/ECHO", ``, "path.session_id string_pattern_mismatch"},
		{"POST /sessions/0123456789ABCDEF/exec", ``, "path.session_id string_pattern_mismatch, body.command missing"},
		{exec, `{"Command":"ECHO"}`, "body.command missing"},
		{exec, `{"command":null}`, "body.command string_type"},
		{exec, `{"command":"ECHO\u0000","workdir":"\u0000"}`, "body.command value_error, body.workdir value_error"},
		{run, `{"language":"ECHO"}`, "body.language literal_error, body.code missing"},
		{put, `{"path":"","content":"","encoding":"ECHO"}`, "body.path string_too_short, body.encoding literal_error"},
		{put, `{"path":"` + long + `","content":"ECHO!","encoding":"base64"}`, "body.path string_too_long, body.content base64_decode"},
		{put, `{"path":"a","content":"","mode":644}`, "body.mode string_pattern_mismatch"},
		{put, `{"path":"a","content":"","mode":"4755"}`, "body.mode string_pattern_mismatch"},
		{get, ``, "query.path missing"},
		{get + "?path=%00&max_bytes=0", ``, "query.path value_error, query.max_bytes greater_than_equal"},
		{get + "/list?path=", ``, "query.path string_too_short"},
		{get + "/list?path=%ECHO%", ``, "query value_error"},
		{create, `{"env":["ECHO"],"labels":{"ECHO ":""}}`, "body.labels value_error, body.env model_attributes_type"},
		{create, `{"labels":{"a":"` + long + long + `"}}`, "body.labels too_long"},
		{create, `{"disk_mb":"ECHO","snapshot":"../ECHO","renew_on_use":"ECHO"}`, "body.disk_mb int_parsing, body.snapshot string_pattern_mismatch, body.renew_on_use bool_parsing"},
		{exec, `{"argv":[]}`, "body.argv value_error"},
		{exec, `{"argv":[""]}`, "body.argv value_error"},
		{exec, `{"argv":["a"],"command":"ECHO"}`, "body.argv value_error"},
		{background, `{"argv":["a","ECHO\u0000",1]}`, "body.argv.1 value_error, body.argv.2 string_type"},
		{exec, `{"command":"","env":{"ECHO=":""}}`, "body.env value_error"},
		{exec, `{"command":"","env":{"ECHO":1}}`, "body.env value_error"},
		{exec, `{"command":"","env":{"A":"ECHO\u0000"}}`, "body.env value_error"},
		{exec, `{"command":"","stdin":1,"stdin_encoding":"ECHO"}`, "body.stdin string_type, body.stdin_encoding literal_error"},
		{exec, `{"command":"","max_output_bytes":0,"truncate":"ECHO"}`, "body.max_output_bytes greater_than_equal, body.truncate literal_error"},
		{run, `{"code":"","context":"../ECHO"}`, "body.context string_pattern_mismatch"},
		{"DELETE " + session + "/contexts/.ECHO", ``, "path.name string_pattern_mismatch"},
		{"GET " + session + "/processes/ECHO", ``, "path.process_id string_pattern_mismatch"},
		{"GET " + process + "/output?offset=-1&follow=ECHO", ``, "query.offset int_parsing, query.follow bool_parsing"},
		{"POST " + process + "/stdin", `{"data":"ECHO!","encoding":"base64"}`, "body.data base64_decode"},
		{"POST " + process + "/signal", `{"signal":"ECHO"}`, "body.signal value_error"},
		{"POST " + process + "/signal", `{"signal":0}`, "body.signal value_error"},
		{"POST " + process + "/signal", `{"signal":["KILL"]}`, "body.signal value_error"},
		{put + "/raw?mode=999", ``, "query.path missing, query.mode string_pattern_mismatch"},
		{"DELETE " + session + "/files?recursive=ECHO", ``, "query.path missing, query.recursive bool_parsing"},
		{"GET " + session + "/archive?path=", ``, "query.path string_too_short"},
		{"GET " + session + "/terminal?cols=0", ``, "query.cols greater_than_equal, header.Upgrade missing"},
		{"GET " + session + "/ports/0/a", ``, "path.port int_parsing"},
		{"POST " + session + "/ports/65536/a", ``, "path.port int_parsing"},
		{"DELETE /snapshots/ECHO", ``, "path.snapshot_id string_pattern_mismatch"},
	} {
		s := newRecorder()
		r := request(t, tt.line, tt.body)
		w := s.serve(r)
		var faults []string
		for _, f := range wantRefusal(t, w, 422, api.CodeInvalidRequest).Fields {
			faults = append(faults, strings.Join(f.Loc, ".")+" "+f.Type)
		}
		if strings.Join(faults, ", ") != tt.want || strings.Contains(w.Body.String(), "ECHO") || s.got != nil {
			t.Errorf("%s %.80s: got %s, want %s; the daemon got %v", tt.line, tt.body, w.Body, tt.want, s.got)
		}
		checkAgainstSpec(t, r, w)
	}
}

func TestAGuessableIdempotencyKeyIsRefused(t *testing.T) {
	s, r := newRecorder(), request(t, create, "")
	key := strings.Repeat("k", api.MinIdempotencyKey)
	r.Header.Set("Idempotency-Key", key[1:])
	wantRefusal(t, s.serve(r), 422, api.CodeInvalidRequest)
	r.Header.Set("Idempotency-Key", key)
	if w := s.serve(r); !reflect.DeepEqual(s.got, api.CreateRequest{IdempotencyKey: key}) {
		t.Errorf("got %d, and the daemon was given %#v", w.Code, s.got)
	}
}

func TestBodyLimit(t *testing.T) {
	s := newRecorder()
	full := strings.Repeat(" ", int(s.settings.MaxRequestBytes))
	if w := s.serve(request(t, create, full)); w.Code != 200 {
		t.Errorf("at the limit: got %d %s", w.Code, w.Body)
	}
	declared, streamed := request(t, create, ""), request(t, create, full+" ")
	declared.ContentLength, streamed.ContentLength = 1<<40, -1
	wantRefusal(t, s.serve(declared), 413, api.CodeRequestTooLarge)
	if got := wantRefusal(t, s.serve(streamed), 413, api.CodeRequestTooLarge); !strings.Contains(got.Detail, "SANDBOX_MAX_REQUEST_BYTES") {
		t.Errorf("%q does not name the setting", got)
	}
}
