package runtime

import "strings"

// DatasetNames gives the names of the shape's data sets.
func (s Shape) DatasetNames() []string { return strings.Fields(s.Datasets) }
