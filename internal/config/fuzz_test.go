package config

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
)

var settingsSeeds = []string{
	"", "\xff\xfeS\x00=\x00\x00\xd8", "\ufeffexport SANDBOX_MAX_PIDS = 1_000.0 # many\r\n",
	"LLM_SANDBOX_TOKEN=\"a\\\"b\"\nSANDBOX_SHELL='x\ny'\n",
	"A=aaaa\nB=${A}${A}${A}\nSANDBOX_IMAGE=${B}${C:-d}\n",
	"SANDBOX_LISTEN=[::1]:80, unix:/s\nSANDBOX_STATE_DIR=../x\nSANDBOX_CONTAINERD_ADDRESS=unix:///c\n",
	"SANDBOX_MAX_CPUS=0.5\nSANDBOX_MAX_CONCURRENCY=1\nSANDBOX_MAX_REQUEST_BYTES=10\nSANDBOX_LOG_LEVEL=warning\n",
}

func FuzzSettings(f *testing.F) {
	for _, seed := range settingsSeeds {
		f.Add(seed)
	}
	f.Fuzz(checkAnySettings)
}

func TestMutatedSettings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"", `"`, "'", `\`, "\n", "=", "#", "${", "${A}", "-", "0", "NaN", "99999999999999999999", "\x00", "\xff"}
	for range 500 {
		input := settingsSeeds[random.IntN(len(settingsSeeds))]
		at := random.IntN(len(input) + 1)
		checkAnySettings(t, input[:at]+pieces[random.IntN(len(pieces))]+input[min(len(input), at+random.IntN(4)):])
	}
}

// checkAnySettings holds that any text, as a file or as the environment, gives an error or usable settings.
func checkAnySettings(t *testing.T, input string) {
	for envFile, environ := range map[string][]string{envFileOf(t, input): nil, "": strings.Split(input, "\n")} {
		s, _, err := Load(environ, envFile)
		if err != nil {
			continue
		}
		least := min(s.MaxOutputBytes, s.MaxReadBytes, s.MaxRequestBytes, int64(min(
			s.MaxMemoryMB, s.DiskMB, s.MaxPids, s.MaxConcurrency, s.MaxSessionSeconds, s.MaxExecSeconds, s.MaxSessions+1, len(s.Listen))))
		usable := least >= 1 && s.MaxCPUs >= 0.1 && s.Image != "" && s.Shell != "" && !strings.ContainsFunc(s.Token, unicode.IsControl)
		for _, path := range []string{s.StateDir, s.RunDir, s.LibDir, s.ContainerdAddress} {
			usable = usable && filepath.IsAbs(path)
		}
		if !usable {
			t.Fatalf("%q gave %+v", input, s)
		}
	}
}
