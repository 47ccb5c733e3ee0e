package runtime

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestARestoreMountsOnlyTheDataSetsOfItsShape(t *testing.T) {
	shape := testShapes["datasets"]
	old, err := json.Marshal(ociSpec(shape, testImage, testPlaces))
	if err != nil {
		t.Fatal(err)
	}
	c, moved := Checkpoint{Spec: old}, testPlaces
	moved.datasets = "/moved"
	spec, err := c.restoreSpec(ociSpec(shape, testImage, moved))
	if err != nil || !slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == "/data/sales" && m.Source == "/moved/sales/V2" }) {
		t.Errorf("the restore has %+v (%v)", spec, err)
	}

	shape.Datasets = "maps/V1"
	if _, err := c.restoreSpec(ociSpec(shape, testImage, testPlaces)); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "/data/sales") {
		t.Errorf("a restore with a set that its shape lacks: %v", err)
	}
}

func TestACheckpointWithDataSetsHasTheLaterFormat(t *testing.T) {
	dir := t.TempDir()
	c := Checkpoint{Shape: testShapes["datasets"]}
	if err := c.seal(dir, ""); err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(filepath.Join(dir, manifestName)); !strings.HasPrefix(string(text), `{"version":2,`) {
		t.Errorf("the manifest is %s (%v)", text, err)
	}
}
