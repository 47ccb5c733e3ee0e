package checks

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

func TestHugePagesFollowGVisorsRule(t *testing.T) {
	for _, c := range []struct{ shmem, defrag, want string }{
		{"always within_size advise [never] deny force", "always [defer] madvise", "off"},
		{"always within_size [advise] never deny force", "always defer [madvise]", "off"},
		{"always within_size [advise] never deny force", "defer [defer+madvise]", "off"},
		{"always within_size [advise] never deny force", "always [defer] madvise", "sandboxes use them"},
		{"always [within_size] advise never deny force", "always defer [madvise]", "sandboxes use them"},
	} {
		dir := t.TempDir()
		write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o600) }
		if err := errors.Join(write("shmem_enabled", c.shmem), write("defrag", c.defrag)); err != nil {
			t.Fatal(err)
		}
		if got := hugePages(dir); got.Outcome != Passed || !strings.HasPrefix(got.Detail, c.want) {
			t.Errorf("with %q and %q: got %+v, want %q", c.shmem, c.defrag, got, c.want)
		}
	}
}

func TestTooFewUserNamespacesAreReported(t *testing.T) {
	d := &doctor{Settings: &config.Settings{MaxSessions: 24, PoolSize: 2}}
	for limit, want := range map[string]Outcome{"": Failed, "0": Failed, "1": Failed, "2": Warning, "51": Warning, "52": Passed} {
		file := filepath.Join(t.TempDir(), "limit")
		if err := os.WriteFile(file, []byte(limit+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := d.userNamespaces(file); got.Outcome != want {
			t.Errorf("with %q: got %+v, want %v", limit, got, want)
		}
	}
}

func TestAWrongLabelFailsOnlyWhileSELinuxEnforces(t *testing.T) {
	for _, c := range []struct {
		enforce, label string
		want           Outcome
	}{
		{"", "nothing", Passed},
		{"0", "system_u:object_r:lib_t:s0", Passed},
		{"1", "system_u:object_r:lib_t:s0", Failed},
		{"1", "nothing", Failed},
		{"1", "system_u:object_r:bin_t:s0", Passed},
		{"1", "", Passed},
	} {
		if got := seLinux(strings.Fields(c.enforce), c.label, nil, nil); got.Outcome != c.want {
			t.Errorf("with %+v: got %+v", c, got)
		}
	}
}

func TestWhatSELinuxDeniesGVisorIsNamedWithItsFix(t *testing.T) {
	for fix, got := range map[string]Finding{
		"io_uring_disabled": seLinux([]string{"1"}, "", os.ErrPermission, nil),
		"allow_execmem":     seLinux([]string{"1"}, "", nil, os.ErrPermission),
	} {
		if got.Outcome != Failed || !strings.Contains(got.Fix, fix) {
			t.Errorf("got %+v, want a failure whose fix has %s", got, fix)
		}
	}
}
