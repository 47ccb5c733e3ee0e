package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// keyRow gives the columns of the one key that `key ls` lists, after its name and id.
func keyRow(t *testing.T, d *harness.Daemon) string {
	t.Helper()
	_, row, _ := strings.Cut(invoke(t, d, 0, "key ls").Stdout, "\n")
	return strings.Join(strings.Fields(row)[2:], " ")
}

func TestKeyCommandsNeedNoDaemon(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "LLM_SANDBOX_TOKEN")
	equal(t, "no keys", invoke(t, d, 0, "key ls --json").Stdout, "{\n  \"keys\": []\n}\n")
	made := invoke(t, d, 0, "key create team --max-sessions 2 --max-memory 2gb --max-snapshot-disk 300 --network none --images a,b --profiles strict --datasets c,d --datasets e")
	equal(t, "stdout is the secret", regexp.MustCompile(`^llmsbx_[0-9a-f]{64}\n$`).MatchString(made.Stdout), true)
	contains(t, "the first key", made.Stderr, "without credentials are now refused")
	equal(t, "as made", keyRow(t, d), "2 2048 MB 300 MB none a,b strict c,d,e none -")
	invoke(t, d, 0, "key update team --max-memory 0 --images all --datasets none --services all")
	equal(t, "as updated", keyRow(t, d), "2 - 300 MB none all strict none all -")
	secret := strings.TrimSpace(invoke(t, d, 0, "key rotate team --grace 48h").Stdout)
	contains(t, "as rotated", keyRow(t, d), "none all 1d23h left")
	listed := invoke(t, d, 0, "key ls --json").Stdout
	contains(t, "JSON", listed, `"max_snapshot_mb": 300`, `"images": null`, "old_secret_until")
	equal(t, "a hash is listed", regexp.MustCompile(`[0-9a-f]{64}`).MatchString(listed), false)
	contains(t, "completion", invoke(t, d, 0, "__complete key rm ").Stdout, "team\n")

	stored := string(given(os.ReadFile(d.KeysFile()))(t))
	equal(t, "the secret is stored", strings.Contains(stored, strings.TrimPrefix(secret, "llmsbx_")), false)
	for line, want := range map[string]string{
		"create team":                             "named team already",
		"create a/b":                              "the name should",
		"create b --max-sessions -1":              "a quota should",
		"create b --max-memory 1.5G":              "whole number of MB or GB",
		"create b --max-memory 9999999999G":       "a quota should",
		"update team --network=":                  "network should",
		"update team --images=":                   "names with commas",
		"update team --images all --images a":     "names with commas",
		"update team --profiles strict,sloppiest": "a profile should",
		"update team --datasets all,a":            "all, none, or names",
		"update team --services=":                 "all, none, or names",
		"update team --services none,a":           "all, none, or names",
		"update team":                             "name what to change",
		"rotate team --grace -1h":                 "--grace should",
		"rotate other":                            `no key named "other"`,
		"rm " + secret:                            "that is a secret",
	} {
		refused := invoke(t, d, 1, "key "+line)
		contains(t, line, refused.Stderr, want)
		equal(t, line+" shows a secret", strings.Contains(refused.Stdout+refused.Stderr, "llmsbx_"), false)
	}
	contains(t, "as nobody", d.Invoke(harness.Invocation{Args: []string{"key", "create", "b"}, UID: 65534}).Stderr, "sudo")
	equal(t, "the file after refusals", string(given(os.ReadFile(d.KeysFile()))(t)), stored)

	unprinted := d.Invoke(harness.Invocation{Program: "/bin/sh", Args: []string{"-c", `"$0" key create lost >/dev/full`, d.Program}})
	equal(t, "exit code with a full stdout", unprinted.Code, 1)
	contains(t, "a full stdout", unprinted.Stderr, "key lost is stored", "key rotate lost")

	contains(t, "doctor", invoke(t, d, 0, "doctor", "SANDBOX_LISTEN=0.0.0.0:8998").Stdout, "every caller needs a key", "2 in "+d.KeysFile())
	equal(t, "markers made", len(given(filepath.Glob(filepath.Join(d.StateDir, "keys-required")))(t)), 0)
	check(t, os.Chmod(d.KeysFile(), 0o666))
	contains(t, "an open file", invoke(t, d, 1, "doctor").Stdout, "every user can write")
	check(t, os.WriteFile(d.KeysFile(), []byte(stored[:40]), 0o600))
	contains(t, "doctor on a damaged file", invoke(t, d, 1, "doctor").Stdout, "FAILED   keys", "damaged")
	contains(t, "create on a damaged file", invoke(t, d, 1, "key create b").Stderr, "damaged")
}

func TestCLIOnAHostWithKeysAndNoToken(t *testing.T) {
	t.Parallel()
	d := start(t, "LLM_SANDBOX_TOKEN")
	shared := d.Session()
	equal(t, "a KEY column without keys", strings.Contains(invoke(t, d, 0, "ps").Stdout, "KEY"), false)
	team := d.Key("team")
	owned, asTeam := team.Session(), "LLM_SANDBOX_TOKEN="+team.Token
	contains(t, "ps", invoke(t, d, 0, "ps").Stdout, "KEY", shared.ID+"  - ", owned.ID+"  team ")
	equal(t, "ps --key", invoke(t, d, 0, "ps -q --key team").Stdout, owned.ID+"\n")
	contains(t, "ps with an empty key", invoke(t, d, 1, "ps -q --key=").Stderr, "needs a key's name")
	contains(t, "inspect", invoke(t, d, 0, "inspect "+owned.ID).Stdout, "Key:", " team\n")
	contains(t, "smoke without a key", invoke(t, d, 1, "smoke").Stderr, "set LLM_SANDBOX_TOKEN to a key")
	invoke(t, d, 0, "smoke", asTeam)

	advice := regexp.MustCompile(`llm-sandbox (ps -q --key \w+) \|`).FindStringSubmatch(invoke(t, d, 0, "key rm team").Stderr)
	if advice == nil {
		t.Fatal("key rm does not say how to end the key's sessions")
	}
	equal(t, "a removed key's sessions", invoke(t, d, 0, advice[1]).Stdout, owned.ID+"\n")
	contains(t, "smoke with a removed key", invoke(t, d, 1, "smoke", asTeam).Stderr, "removed or rotated")
	invoke(t, d, 0, "rm "+owned.ID+" "+shared.ID)
	equal(t, "sessions", parsed[api.HostStatus](t, invoke(t, d, 0, "status --json")).Sessions, 0)

	check(t, os.Remove(d.KeysFile()))
	contains(t, "doctor without the file", invoke(t, d, 0, "doctor").Stdout, "every caller needs a key", "has had keys")
}
