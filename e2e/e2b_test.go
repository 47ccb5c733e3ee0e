package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func e2bScripts() string { return filepath.Join(harness.Checkout(), "e2e", "testdata", "e2b") }

// sdkTests runs one file of testdata/e2b with a release of E2B's SDKs, as the key of d.
func sdkTests(t *testing.T, d *harness.Daemon, release, file string, env ...string) {
	t.Helper()
	defer d.AdoptAll()
	env = append(append(d.E2BEnv(), "SDK="+harness.E2BSDK(t, release), "SDK_RELEASE="+release), env...)
	output := runCaller(t, env, "node", "--test-reporter=tap", filepath.Join(e2bScripts(), file))
	contains(t, "the output", output, "# fail 0\n", "# skipped 0\n")
	lacks(t, "the output", output, "# pass 0\n")
}

// TestE2BSDKs runs each NAME.test.mjs with each release of the SDKs, and then looks for methods that none has called.
func TestE2BSDKs(t *testing.T) {
	t.Parallel()
	paths, coverage := given(filepath.Glob(filepath.Join(e2bScripts(), "*.test.mjs")))(t), t.TempDir()
	var ran atomic.Int64
	t.Cleanup(func() {
		if int(ran.Load()) == len(paths)*len(harness.E2BReleases) { // -run may have picked only some.
			for _, release := range harness.E2BReleases {
				checkEveryMethod(t, release, coverage)
			}
		}
	})
	for _, path := range paths {
		file := filepath.Base(path)
		t.Run(strings.TrimSuffix(file, ".test.mjs"), func(t *testing.T) {
			t.Parallel()
			d := start(t, oneCPU(t), previewsOn).Key("team")
			for _, release := range harness.E2BReleases {
				t.Run(release, func(t *testing.T) {
					ran.Add(1)
					sdkTests(t, d, release, file, "NODE_V8_COVERAGE="+coverage)
				})
			}
		})
	}
}

func TestE2BChartsDescribeFigures(t *testing.T) {
	t.Parallel()
	sdkTests(t, start(t, oneCPU(t)).Key("team"), "current", "charts.mjs")
}

// The page's program runs with the variables that the page sets, at this daemon's address and with its key.
func TestE2BDocsExampleRuns(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	key := strings.TrimSpace(runAsOperator(t, d, examples(t, "docs/e2b.md", "sh")[0]))
	defer d.AdoptAll()
	program := filepath.Join(t.TempDir(), "first.mjs")
	check(t, os.WriteFile(program, []byte(examples(t, "docs/e2b.md", "js")[0]), 0o600))
	check(t, os.Symlink(filepath.Join(harness.E2BSDK(t, "current"), "node_modules"), filepath.Join(filepath.Dir(program), "node_modules")))
	exports := strings.NewReplacer("127.0.0.1:8900", d.Address, "llmsbx_...", key).Replace(examples(t, "docs/e2b.md", "sh")[1])
	guard := "--import=" + filepath.Join(e2bScripts(), "guard.mjs")
	equal(t, "its output", runCaller(t, nil, "bash", "-euc", exports+`node "$@"`, "-", guard, program), "42\n{ x: [ 1, 2 ] }\n")
}
