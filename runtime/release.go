package runtime

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// A release is a copy of the programs that a sandbox runs from, named by their
// digest. An upgrade replaces the originals, but containerd drops a sandbox
// whose shim has gone from its path, and gVisor reopens the guest unchecked.
const (
	guestProgram   = "llm-sandbox-guest"
	wrapperProgram = "llm-sandbox-runsc"
	shimProgram    = "containerd-shim-runsc-v1"
)

// releaseFile is a program: its place in the library folder, and in a release.
type releaseFile struct{ from, to string }

func releaseFiles(libDir string) ([]releaseFile, error) {
	files := []releaseFile{
		{guestProgram, guestProgram},
		{wrapperProgram, wrapperProgram},
		{"runtime/" + shimProgram, shimProgram},
		{"runtime/runsc", "runsc"},
	}
	sidecars, err := os.ReadDir(filepath.Join(libDir, "runtime/gvisor-bin"))
	for _, sidecar := range sidecars {
		name := "gvisor-bin/" + sidecar.Name()
		files = append(files, releaseFile{"runtime/" + name, name})
	}
	return files, err
}

// installRelease makes sure that releasesDir has a copy of the programs in
// libDir, and gives its name.
func installRelease(libDir, releasesDir string) (string, error) {
	files, err := releaseFiles(libDir)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	for _, file := range files {
		fmt.Fprintln(hash, file.to)
		if err := copyFrom(filepath.Join(libDir, file.from), hash); err != nil {
			return "", err
		}
	}
	name := hex.EncodeToString(hash.Sum(nil)[:12])
	dir := filepath.Join(releasesDir, name)
	if _, err := os.Stat(dir); err == nil {
		return name, nil
	}

	partial := dir + ".partial"
	if err := os.MkdirAll(filepath.Join(partial, "gvisor-bin"), 0o755); err != nil {
		return "", err
	}
	for _, file := range files {
		if err := copyProgram(filepath.Join(libDir, file.from), filepath.Join(partial, file.to)); err != nil {
			return "", err
		}
	}
	return name, os.Rename(partial, dir)
}

func copyFrom(name string, to io.Writer) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(to, f)
	return err
}

func copyProgram(from, to string) error {
	f, err := os.Create(to)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := copyFrom(from, f); err != nil {
		return err
	}
	if err := f.Chmod(0o755); err != nil {
		return err
	}
	return f.Sync()
}
