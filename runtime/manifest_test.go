package runtime

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAKeysCheckpointHasTheLaterFormat(t *testing.T) {
	for owner, version := range map[string]string{"": `{"version":1,`, "0123456789abcdef": `{"version":2,`} {
		r := testRuntime(t)
		dir := r.checkpointDir("a")
		put(t, filepath.Join(dir, "pages.img"), "pages")
		if err := new(Checkpoint).seal(dir, owner); err != nil {
			t.Fatal(err)
		}
		if text, err := os.ReadFile(filepath.Join(dir, manifestName)); !strings.HasPrefix(string(text), version) {
			t.Errorf("the manifest of %q is %s (%v)", owner, text, err)
		}
		if c, err := r.ReadCheckpoint("a"); err != nil || c.Verify() != nil {
			t.Errorf("the checkpoint of %q cannot be used: %v", owner, err)
		}

		put(t, filepath.Join(dir, manifestName), "damaged")
		_, readErr := r.ReadCheckpoint("a")
		if all, err := r.Checkpoints(); !errors.Is(readErr, ErrDamaged) || len(all) != 1 || all[0].Owner != owner {
			t.Errorf("with a damaged manifest (%v), the checkpoints of %q are %+v (%v)", readErr, owner, all, err)
		}
	}
}

func TestACheckpointThatCannotBeListedIsNobodys(t *testing.T) {
	r := testRuntime(t)
	put(t, r.checkpointDir("a"), "no folder")
	if all, err := r.Checkpoints(); len(all) != 1 || all[0].Owner != unknownOwner {
		t.Errorf("the checkpoints are %+v (%v)", all, err)
	}
}
