package dataset

import (
	"maps"
	"testing"
)

func TestOldAndRemovedVersionsAreMeasured(t *testing.T) {
	s := newStore(t)
	for _, name := range []string{"set", "gone"} {
		for _, file := range []string{"x", "a/b", "newest"} {
			add(t, s, name, Source{Path: folderOf(t, file)})
		}
	}
	check(t, s.Remove(t.Context(), "gone"))
	add(t, s, "gone", Source{Path: folderOf(t, "x")})
	replaced, removed, err := s.MeasureOld(t.Context())
	check(t, err)
	if !maps.Equal(replaced, map[string]Old{"set": {2, 4}}) || removed != (Old{3, 10}) {
		t.Errorf("replaced are %v, and removed %v", replaced, removed)
	}
}
