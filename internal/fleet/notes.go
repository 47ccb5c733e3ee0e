package fleet

import (
	"container/list"
	"slices"
	"strings"
)

const (
	// maxNotes is how many keys a host remembers.
	maxNotes = 1 << 16
	// maxAbsent bounds a note. A host that it leaves out counts as one that may hold the key.
	maxAbsent = 8
)

// notes has, for each key, the hosts that were absent at every try of it. When it is full, the owner
// that has the most loses its oldest, so that no caller pushes out the notes of one that has fewer.
type notes struct {
	byKey   map[Key]*list.Element
	byOwner map[string]*list.List // of note, oldest first
}

type note struct {
	key    Key
	absent []string
}

// add notes a try, and gives what was noted before.
func (n *notes) add(key Key, absent []string) (before []string, tried bool) {
	before, tried = n.remove(key)
	var always []string
	for _, node := range absent {
		if len(always) < maxAbsent && (!tried || slices.Contains(before, node)) {
			always = append(always, strings.Clone(node)) // It is a part of a request, which it must not keep in memory.
		}
	}
	if n.byKey == nil {
		n.byKey, n.byOwner = map[Key]*list.Element{}, map[string]*list.List{}
	}
	if n.byOwner[key.owner] == nil {
		n.byOwner[key.owner] = list.New()
	}
	most := n.byOwner[key.owner]
	if n.byKey[key] = most.PushBack(note{key, always}); len(n.byKey) > maxNotes {
		for _, owned := range n.byOwner {
			if owned.Len() > most.Len() {
				most = owned
			}
		}
		n.remove(most.Front().Value.(note).key)
	}
	return before, tried
}

func (n *notes) remove(key Key) (absent []string, tried bool) {
	element, tried := n.byKey[key]
	if !tried {
		return nil, false
	}
	owned := n.byOwner[key.owner]
	delete(n.byKey, key)
	if owned.Len() == 1 {
		delete(n.byOwner, key.owner)
	}
	return owned.Remove(element).(note).absent, true
}
