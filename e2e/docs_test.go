package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var (
	callsAPI = regexp.MustCompile(`(?m)(^|[(|] ?)api `)
	// With this flag, an error reply ends the script.
	failingCurl = regexp.MustCompile(`curl (-f|.*--fail)`)
	// These come with status 200: a stream that ends in an error, and a command that failed.
	quietFailure = regexp.MustCompile(`\{"error":.*|"exit_code": ?[1-9].*`)
)

var examples = harness.Examples

// The examples of a page build on each other, so those of one language run as one program.
func TestDocsExamplesRun(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	for _, page := range []string{"README.md", "docs/api.md", "docs/workbench.md", "docs/profiles.md", "docs/clients.md", "docs/snapshots.md"} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			python := examples(t, page, "python")
			shell := slices.DeleteFunc(examples(t, page, "sh"), func(block string) bool { return !callsAPI.MatchString(block) })
			if len(python)+len(shell) == 0 {
				t.Fatal("the page has no examples")
			}
			if len(python) > 0 {
				runCaller(t, callerEnv(d), systemPython, "-c", strings.Join(python, "\n"))
			}
			if len(shell) > 0 {
				runShellExamples(t, d, strings.Join(shell, "\n"))
			}
		})
	}
}

func runShellExamples(t *testing.T, d *harness.Daemon, script string) {
	t.Helper()
	if !failingCurl.MatchString(script) {
		t.Fatal("the page's api function hides error replies: give its curl --fail-with-body")
	}
	script = strings.ReplaceAll(script, "LLM_SANDBOX_TOKEN=...", "LLM_SANDBOX_TOKEN="+d.Token)
	output := runCaller(t, callerEnv(d), "bash", "-euo", "pipefail", "-c", script)
	equal(t, "a failure in the output", quietFailure.FindString(output), "")
}

func TestDocsGoExampleRuns(t *testing.T) {
	t.Parallel()
	d, dir := start(t), t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "example")
	check(t, os.WriteFile(source, []byte(strings.Join(examples(t, "docs/clients.md", "go"), "\n")), 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, source)
	build.Dir = harness.Checkout()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	equal(t, "its output", runCaller(t, callerEnv(d), program), "2 menu.txt\n")
}

// runAsOperator runs a script on the daemon's host, in an empty folder, where sudo changes nothing.
func runAsOperator(t *testing.T, d *harness.Daemon, script ...string) string {
	t.Helper()
	bin := t.TempDir()
	check(t, os.Symlink(harness.Bin("llm-sandbox"), filepath.Join(bin, "llm-sandbox")))
	check(t, os.Symlink("/usr/bin/env", filepath.Join(bin, "sudo")))
	text := strings.ReplaceAll(strings.Join(script, "\n"), "127.0.0.1:8900", d.Address)
	got := d.Invoke(harness.Invocation{
		Program: "/bin/bash", Args: []string{"-euo", "pipefail", "-c", `cd "$0"; ` + text, t.TempDir()},
		Env: append(callerEnv(d), "PATH="+bin+":/usr/bin:/bin"),
	})
	if d.Running() {
		d.AdoptAll()
	}
	if got.Code != 0 {
		t.Fatalf("exit code %d\n%s%s", got.Code, got.Stdout, got.Stderr)
	}
	return got.Stdout
}

func TestDocsCommandLineExamplesRun(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), previewsOn, "SANDBOX_PYTHON_PRELOAD=none")
	cli := examples(t, "docs/cli.md", "sh")
	const project = `echo 'print("from a script")' >script.py; mkdir project
		echo 'def test(): open("report.xml", "w").write("a report")' >project/test_it.py`
	const repository = `id=$(llm-sandbox create); llm-sandbox exec $id -- sh -c 'git init -q project; git -C project commit -qm first --allow-empty'`
	const terminal = `llm-sandbox() { if [[ $1 == shell ]]; then script -qec "llm-sandbox $*" /dev/null <<<exit; else command llm-sandbox "$@"; fi; }`
	contains(t, "cli.md", runAsOperator(t, d, terminal, project, cli[0], "cat report.xml", repository, cli[1], cli[2]),
		"from a script", "1 passed", "a report", "first", "42")

	exports := t.TempDir()
	check(t, os.WriteFile(filepath.Join(exports, "2026.csv"), nil, 0o644))
	datasets := strings.ReplaceAll(strings.Join(examples(t, "docs/datasets.md", "sh"), ""), "/srv/exports/sales", exports)
	contains(t, "datasets.md", runAsOperator(t, d, datasets, "llm-sandbox key rm research"), "['2026.csv']")

	teams := examples(t, "docs/teams.md", "sh")
	asTeam := "export LLM_SANDBOX_TOKEN=$(\n" + teams[0] + "); id=$(llm-sandbox create --label user=ada)"
	contains(t, "teams.md", runAsOperator(t, d, asTeam, teams[1], "llm-sandbox delete $id"), `"user":"ada"`)

	s := d.Session()
	contains(t, "previews.md", runAsOperator(t, d, "ID="+s.ID, examples(t, "docs/previews.md", "sh")[0]), `"process_id"`, `"preview_id"`)
	s.Write("sales.csv", "units\n1\n2\n")
	notebook{t, s, "main"}.shows(examples(t, "docs/cells.md", "python")[0], 2)
}

func TestDocsNetworkExamplesRun(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	untouched := hostState(w)
	d := w.Start()
	var created api.Created
	d.Do("POST /sessions", examples(t, "docs/network.md", "json")[1]).OK(&created)
	d.Adopt(created.SessionID)
	first := d.Attach(created.SessionID)
	read := strings.ReplaceAll(examples(t, "docs/network.md", "sh")[1], "/run/llm-sandbox", d.RunDir)
	contains(t, "the fence", runAsOperator(t, d, "PATH=$PATH:/usr/sbin", read), "session_"+created.SessionID, "203.0.113.0/24")

	requests := strings.NewReplacer("pypi.org", "index.example", "tabulate", "--trusted-host index.example -i http://index.example/simple greeting").
		Replace(examples(t, "docs/api.md", "text")[0])
	for line := range strings.Lines(requests) {
		words := strings.Fields(strings.ReplaceAll(line, "{id}", created.SessionID))
		d.Do(words[0]+" "+words[1], strings.Join(words[2:], " ")).OK(&created)
		d.Adopt(created.SessionID)
	}
	s := d.Attach(created.SessionID)
	s.Run("import greeting").OK()
	expect(t, s, unresolved, tcp("index.example", 80))

	s.Delete()
	first.Delete()
	d.CheckNoLeaks()
	d.Stop()
	runAsOperator(t, d, "PATH=$PATH:/usr/sbin", examples(t, "docs/network.md", "sh")[2])
	equal(t, "the host", hostState(w), untouched)
}

// The real AWS CLI calls a mock. `make test-vm` runs the rest of the user data.
func TestDocsAWSExamplesRun(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A cut body matches no case.
		switch r.Header.Get("X-Amz-Target") + string(body) {
		case "Action=ModifyInstanceMetadataOptions&Version=2016-11-15&InstanceId=i-1&HttpTokens=required&HttpPutResponseHopLimit=1":
			_, _ = io.WriteString(w, "<Response><instanceId>i-1</instanceId></Response>")
		case `AmazonSSM.GetParameter{"Name": "/llm-sandbox/token", "WithDecryption": true}`:
			_, _ = io.WriteString(w, `{"Parameter": {"Value": "the-token"}}`)
		default:
			t.Errorf("the mock got %s", body)
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer mock.Close()
	env := []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_DEFAULT_REGION=us-east-1", "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=key", "ID=i-1"}
	run := func(script string) string {
		return runCaller(t, env, "bash", "-euc", `aws() { /usr/bin/aws --endpoint-url "$0" "$@"; }; `+script, mock.URL)
	}
	contains(t, "network.md", run(examples(t, "docs/network.md", "sh")[0]), `"InstanceId": "i-1"`)
	getToken := regexp.MustCompile(`aws ssm [^>]+`).FindString(strings.Join(examples(t, "docs/install.md", "sh"), ""))
	equal(t, "install.md", run(getToken), "the-token\n")
}

// pip has no index here, and builds in the source's folder, so it gets a copy.
func TestDocsPipExampleInstallsTheClient(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	const setUp = `mkdir api; cp -R "$0" api; pip() { "$python" -m pip "$@" --no-index --no-build-isolation --target site; }; `
	script := setUp + examples(t, "docs/clients.md", "sh")[0] + `PYTHONPATH=site "$python" -c 'import llm_sandbox; print(llm_sandbox.__file__)'`
	contains(t, "the output", runCaller(t, []string{"python=" + systemPython}, "bash", "-euc", script, pythonClient()), "site/llm_sandbox/__init__.py")
}

// Mocks stand in for the upstreams, and for OpenAI's package.
func TestDocsServicesExamplesRun(t *testing.T) {
	t.Parallel()
	u, d := newUpstreams(t), start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=none")
	mocked := strings.NewReplacer(
		"https://api.openai.com", u.model.URL, "sk-proj-1234", operatorSecret,
		"https://ci:password@nexus.internal/repository/pypi", "http://ci:"+operatorSecret+"@"+u.index.Listener.Addr().String(),
		"pip install openai", "pip install greeting", `"crm"`, `"openai"`, "...", callerSecret,
		"python3 -c 'import openai; print(openai.OpenAI().models.list())'", "sh -c 'curl -sS $OPENAI_BASE_URL/whoami'")
	example := func(language string) string { return mocked.Replace(examples(t, "docs/services.md", language)[0]) }
	writeServices(t, d, example("yaml"))
	d.Key("research")
	contains(t, "the commands", runAsOperator(t, d, example("sh")), "installed greeting", "operator")

	var created api.Created
	d.Do("POST /sessions", example("json")).OK(&created)
	d.Adopt(created.SessionID)
	d.Attach(created.SessionID).Run(whoami).Prints("operator for a user\n")
}

func TestDocsSampleRepliesHaveTheAPIsFields(t *testing.T) {
	t.Parallel()
	for page, reply := range map[string]any{"docs/network.md": new(api.Session), "docs/previews.md": new(api.Preview)} {
		sample := json.NewDecoder(strings.NewReader(examples(t, page, "json")[0]))
		sample.DisallowUnknownFields()
		if err := sample.Decode(reply); err != nil {
			t.Errorf("%s: %v", page, err)
		}
	}
}

func TestDocsChartValuesRender(t *testing.T) {
	t.Parallel()
	values := filepath.Join(t.TempDir(), "values.yaml")
	check(t, os.WriteFile(values, []byte(examples(t, "docs/kubernetes.md", "yaml")[0]), 0o600))
	contains(t, "the chart", given(renderChart(t, "--values", values))(t), "registry.example/llm-sandbox:v1", "pool: sandboxes", "key: dedicated")
}

func TestDocsSettingsExamplesLoad(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	for _, example := range []string{examples(t, "docs/settings.md", "sh")[1], examples(t, "docs/fleet.md", "sh")[0]} {
		d.WriteEnv(example)
		// No daemon starts, so nothing calls the peers that the example names.
		contains(t, "doctor", d.Invoke(harness.Invocation{Args: []string{"doctor"}}).Stdout, "ok       settings")
	}
}

func TestDocsMCPExampleStartsTheServer(t *testing.T) {
	t.Parallel()
	var example struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
			Env     map[string]string
		}
	}
	d := start(t)
	text := strings.NewReplacer("127.0.0.1:8900", d.Address, "your token", d.Token).Replace(examples(t, "docs/mcp.md", "json")[0])
	check(t, json.Unmarshal([]byte(text), &example))
	config := example.MCPServers["sandbox"]
	server := exec.CommandContext(t.Context(), harness.Bin(config.Command), config.Args...)
	for name, value := range config.Env {
		server.Env = append(server.Env, name+"="+value)
	}
	h := connectTo(t, server)
	contains(t, "a tool's result", h.ok("bash", "command", "echo $((6 * 7))"), "42")
	equal(t, "its session's memory", onlySession(t, d).MemoryMB, 1024)
	check(t, h.Close())
	noSessionsLeft(t, d)
}
