package runtime

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llm-sandbox/llm-sandbox/internal/fsync"
)

const (
	// The formats of a checkpoint. Later releases read every earlier one.
	sharedVersion = 1
	// checkpointVersion is only for one that a key owns, or that has data sets. A release that knows
	// neither refuses it, and so cannot hand it to the shared token or mount a set by its old path.
	checkpointVersion = 2

	manifestName = "manifest.json"
	// ownerPrefix and a key's id name an empty file, which tells the owner also when the manifest is damaged.
	ownerPrefix = "owner-"
	// unknownOwner is no key's id.
	unknownOwner = "unknown"
)

// ErrDamaged marks a checkpoint that is not as it was written.
var ErrDamaged = errors.New("it is damaged")

// Checkpoint is a stored sandbox.
type Checkpoint struct {
	Shape Shape `json:"shape"`
	Image Image `json:"image"`
	// Release is the one that made it, and the only one that can restore it.
	Release string          `json:"release"`
	Spec    json.RawMessage `json:"spec"`
	// Note is the daemon's.
	Note json.RawMessage `json:"note"`
	// HeldMB is the memory that was in use. Checkpoints of the first release lack it.
	HeldMB int `json:"held_mb,omitempty"`
	// Sums has a checksum for each of gVisor's files.
	Sums map[string]uint32 `json:"sums"`

	dir string
}

type manifest struct {
	Version int             `json:"version"`
	Sum     uint32          `json:"sum"`
	Body    json.RawMessage `json:"body"`
}

// The sums are against decay, not forgery: only root can reach these files.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sumFiles(dir string) (map[string]uint32, error) {
	files, err := os.ReadDir(dir)
	sums := map[string]uint32{}
	for _, file := range files {
		if file.Name() != manifestName {
			hash := crc32.New(castagnoli)
			err = errors.Join(err, copyFrom(filepath.Join(dir, file.Name()), hash))
			sums[file.Name()] = hash.Sum32()
		}
	}
	return sums, err
}

// seal adds the manifest to gVisor's files in dir, and puts all on the disk.
func (c *Checkpoint) seal(dir, owner string) (err error) {
	version := sharedVersion
	if owner != "" || c.Shape.Datasets != "" {
		version = checkpointVersion
	}
	if owner != "" {
		if err := checkName(owner); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, ownerPrefix+owner), nil, 0o600); err != nil {
			return err
		}
	}
	files, err := os.ReadDir(dir)
	var syncs errgroup.Group
	for _, file := range files {
		syncs.Go(func() error { return fsync.Path(filepath.Join(dir, file.Name())) })
	}
	if err == nil {
		c.Sums, err = sumFiles(dir)
	}
	if err := errors.Join(err, syncs.Wait()); err != nil {
		return err
	}
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(manifest{version, crc32.Checksum(body, castagnoli), body}) // body is valid.
	file := filepath.Join(dir, manifestName)
	return errors.Join(os.WriteFile(file, text, 0o600), fsync.Path(file), fsync.Path(dir))
}

// ReadCheckpoint reads the manifest of a checkpoint. If there is none of that
// name, the error is fs.ErrNotExist.
func (r *Runtime) ReadCheckpoint(name string) (*Checkpoint, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	c := &Checkpoint{dir: r.checkpointDir(name)}
	text, err := os.ReadFile(filepath.Join(c.dir, manifestName))
	var m manifest
	switch {
	case !r.HasCheckpoint(name):
		return nil, fs.ErrNotExist
	case ignoreMissing(err) != nil:
		return nil, err
	case json.Unmarshal(text, &m) == nil && m.Version > checkpointVersion:
		return nil, fmt.Errorf("it has format %d, and this release reads up to %d", m.Version, checkpointVersion)
	case crc32.Checksum(m.Body, castagnoli) != m.Sum || json.Unmarshal(m.Body, c) != nil:
		return nil, fmt.Errorf("%w: its manifest is not whole", ErrDamaged)
	}
	return c, nil
}

// Verify reads all of a checkpoint, and compares it with its manifest.
func (c *Checkpoint) Verify() error {
	sums, err := sumFiles(c.dir)
	if err == nil && !maps.Equal(sums, c.Sums) {
		return fmt.Errorf("%w: its files do not match their checksums", ErrDamaged)
	}
	return err
}

// Stored is a checkpoint as the disk has it.
type Stored struct {
	Name    string
	Bytes   int64
	Written time.Time
	// Partial says that it is being written or removed, or that a crash stopped that.
	Partial bool
	// Owner is that of its Sandbox. If its folder cannot be read, it is not empty, and is no key's id.
	Owner string
}

// Checkpoints lists all that is stored, but the templates.
func (r *Runtime) Checkpoints() ([]Stored, error) {
	return listStored(r.checkpointsDir(), func(name string) bool { return !isTemplate(name) })
}

func listStored(dir string, belongs func(name string) bool) ([]Stored, error) {
	folders, err := os.ReadDir(dir)
	var all []Stored
	for _, folder := range folders {
		var s Stored
		s.Name, s.Partial = strings.CutSuffix(folder.Name(), partialSuffix)
		if checkName(s.Name) != nil || !belongs(s.Name) {
			continue // Somebody else put it there.
		}
		files, err := os.ReadDir(filepath.Join(dir, folder.Name())) // It may just have been removed.
		if err != nil {
			s.Owner = unknownOwner
		}
		for _, file := range files {
			if owner, ok := strings.CutPrefix(file.Name(), ownerPrefix); ok {
				s.Owner = owner
			}
		}
		for _, entry := range append(files, folder) {
			if info, err := entry.Info(); err == nil {
				s.Bytes += info.Size()
				// Any write to a template must show, since its checksums are read only once.
				if !isTemplate(s.Name) || info.ModTime().After(s.Written) {
					s.Written = info.ModTime()
				}
			}
		}
		all = append(all, s)
	}
	return all, err
}
