package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestRepliesWarnOfWhatDidNotTakeEffect(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_MEMORY_MB=1024", "SANDBOX_MAX_CPUS=1.5")
	s := d.Session()
	warns := func(reply harness.Reply, want string) {
		t.Helper()
		equal(t, "warnings", strings.Join(reply.OK().Header.Values(api.WarningHeader), "; "), want)
	}
	warns(d.Do("POST /sessions", `{"memory_mb":1024,"cpus":"0.1","env":{"any":"name"},"labels":null}`), "")
	warns(d.Do("POST /sessions", `{"memory":1,"memory_mb":1e9,"cpus":0,"disk_mb":5000,"timeout_seconds":9999}`),
		"memory_mb was lowered to 1024 (SANDBOX_MAX_MEMORY_MB); cpus was raised to 0.1; disk_mb was lowered to 4096 (SANDBOX_MAX_DISK_MB); "+
			"timeout_seconds was lowered to 3600 (SANDBOX_MAX_SESSION_SECONDS); memory was ignored")
	warns(s.Do("POST /exec?x=%", `{"command":"echo","cwd":"/","shell":true,"timeout_seconds":601,"max_output_bytes":1000001}`, "Accept: "+api.NDJSON),
		"timeout_seconds was lowered to 600 (SANDBOX_MAX_EXEC_SECONDS); max_output_bytes was lowered to 1000000 (SANDBOX_MAX_OUTPUT_BYTES); "+
			"cwd was ignored; shell was ignored")
	warns(s.Do("POST /processes", `{"argv":["true"],"shell":"sh","context":"a","timeout_seconds":9999}`), "context was ignored; shell was ignored")
	warns(s.Do("GET /files?path=/etc/hosts&max_bytes=9999999&lines=1", ""), "max_bytes was lowered to 1000000 (SANDBOX_MAX_READ_BYTES); lines was ignored")
	warns(s.Do("GET ?verbose=1", `{"all":true}`), "all was ignored; verbose was ignored")
	warns(d.Do("POST /run?near=a", `{"code":"","files":[{"path":"a","content":"","size":0}]}`), "files.0.size was ignored")

	// The caller's text stays text, and short.
	warns(s.Do("PATCH ", `{"a\r\nb: c,é":1,"`+strings.Repeat("z", 5000)+`":1}`), "a%0D%0Ab:%20c%2C%C3%A9 was ignored; "+strings.Repeat("z", 64)+" was ignored")
	var many []string
	for i := range 500 {
		many = append(many, fmt.Sprintf(`"f%d":0`, i))
	}
	got := s.Do("PATCH ", "{"+strings.Join(many, ",")+"}").OK().Header.Values(api.WarningHeader)
	equal(t, "the last of many", fmt.Sprint(len(got), " ", got[len(got)-1]), "9 492 more fields were ignored")
}

func TestASessionWithNoNetworkSaysSo(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	const notice = "llm-sandbox: this session has no network"
	for _, command := range []string{
		"pip install --retries 0 --index-url http://index.test/ x", "pip install --retries 0 --index-url http://index.test/ x 2>&1 | tail -1",
		"curl http://files.test/", "git clone http://git.test/x", `python3 -c 'import socket; socket.getaddrinfo("a.test", 80)'`,
	} {
		contains(t, command, s.Exec(command).Stderr, notice)
	}
	lacks(t, "another failure", s.Exec("curl http://localhost:1/").Stderr, notice)
	s.Exec("curl http://files.test/ 2>&1 | grep -o 'Could not resolve host'").Prints("Could not resolve host\n")
}
