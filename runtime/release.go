package runtime

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/fs"

	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

// A release is a copy of the programs that a sandbox runs from, named by their
// digest. An upgrade replaces the originals, but containerd drops a sandbox
// whose shim has gone from its path, and gVisor reopens the guest unchecked.
const (
	guestProgram   = "llm-sandbox-guest"
	wrapperProgram = "llm-sandbox-runsc"
	shimProgram    = "containerd-shim-runsc-v1"
)

// installRelease makes sure that releasesDir has a copy of the programs in
// libDir, and gives its name.
func installRelease(libDir, releasesDir string) (string, error) {
	sidecars, err := os.ReadDir(filepath.Join(libDir, "runtime/gvisor-bin"))
	if err != nil {
		return "", err
	}
	programs := []string{guestProgram, wrapperProgram, "runtime/" + shimProgram, "runtime/runsc"}
	for _, sidecar := range sidecars {
		programs = append(programs, "runtime/gvisor-bin/"+sidecar.Name())
	}
	inRelease := func(program string) string { return strings.TrimPrefix(program, "runtime/") }
	hash := sha256.New()
	for _, program := range programs {
		fmt.Fprintln(hash, inRelease(program))
		if err := copyFrom(filepath.Join(libDir, program), hash); err != nil {
			return "", err
		}
	}
	name := hex.EncodeToString(hash.Sum(nil)[:12])
	dir := filepath.Join(releasesDir, name)
	if _, err := os.Stat(dir); err == nil {
		return name, nil
	}

	partial := dir + partialSuffix
	if err := os.MkdirAll(filepath.Join(partial, "gvisor-bin"), 0o755); err != nil {
		return "", err
	}
	for _, program := range programs {
		to := filepath.Join(partial, inRelease(program))
		if err := errors.Join(fs.CopyFile(to, filepath.Join(libDir, program)), os.Chmod(to, 0o755), fsync.Path(to)); err != nil {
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
