package runtime

import (
	"path/filepath"
	"strings"
)

// dataDir is where a sandbox has its data sets.
const dataDir = "/data/"

// DatasetsDir gives the folder that holds the data sets of a state folder.
func DatasetsDir(stateDir string) string { return filepath.Join(stateDir, "datasets") }

// DatasetRefs gives the shape's data sets, each as NAME/VERSION, which is its path in [DatasetsDir].
func (s Shape) DatasetRefs() []string { return strings.Fields(s.Datasets) }

// DatasetNames gives the names of the shape's data sets.
func (s Shape) DatasetNames() []string {
	names := s.DatasetRefs()
	for i, ref := range names {
		names[i] = datasetName(ref)
	}
	return names
}

func datasetName(ref string) string {
	name, _, _ := strings.Cut(ref, "/")
	return name
}
