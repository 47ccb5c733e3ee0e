package harness

import (
	"os"
	"path/filepath"
	"testing"
)

// Released gives the path of a program of the last release.
func Released(t testing.TB, program string) string {
	t.Helper()
	return filepath.Join(released(t, "programs"), program)
}

// ReleasedSource gives the path of a file in the source of the last release.
func ReleasedSource(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(released(t, "source"), name)
}

func released(t testing.TB, part string) string {
	t.Helper()
	Require(t)
	folder, err := fromCache("released.sh", part)
	check(t, err)
	return folder
}

// UseRelease has the next start run the released daemon and guest, on today's runtime and image.
func (d *Daemon) UseRelease() {
	d.t.Helper()
	lib := filepath.Join(d.Dir, "released")
	check(d.t, os.Mkdir(lib, 0o755))
	d.Program = Released(d.t, "llm-sandbox")
	for _, name := range []string{"llm-sandbox-guest", "llm-sandbox-runsc"} {
		check(d.t, os.Symlink(filepath.Join(filepath.Dir(d.Program), name), filepath.Join(lib, name)))
	}
	for _, name := range []string{"runtime", "image.tar"} {
		check(d.t, os.Symlink(Bin(name), filepath.Join(lib, name)))
	}
	d.Set("SANDBOX_LIB_DIR=" + lib)
}

// Upgrade stops the released daemon, and starts today's on the same state.
func (d *Daemon) Upgrade() {
	d.t.Helper()
	d.Program = Bin("llm-sandbox")
	d.Set("SANDBOX_LIB_DIR")
	d.Restart()
}
