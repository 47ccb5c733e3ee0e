package e2e

import (
	"path/filepath"
	"strings"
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

// TestE2BSDKs runs each NAME.test.mjs with each release of the SDKs.
func TestE2BSDKs(t *testing.T) {
	t.Parallel()
	for _, path := range given(filepath.Glob(filepath.Join(e2bScripts(), "*.test.mjs")))(t) {
		file := filepath.Base(path)
		t.Run(strings.TrimSuffix(file, ".test.mjs"), func(t *testing.T) {
			t.Parallel()
			d := start(t, oneCPU(t), previewsOn).Key("team")
			for _, release := range harness.E2BReleases {
				t.Run(release, func(t *testing.T) { sdkTests(t, d, release, file) })
			}
		})
	}
}
