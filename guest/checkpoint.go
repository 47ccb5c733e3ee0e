package guest

// part gets ready for a checkpoint, and ends the link.
func (g *guest) part() {
	// A copy may be restored long after this deadline. The daemon gives a new one.
	g.expires.Store(nil)
	// Its random numbers are drawn already, and every copy would have the same.
	g.warm.dropSpare()
	_ = (*g.conn.Load()).Close()
}

// forked has each context draw new random numbers before its next run.
func (g *guest) forked() {
	g.contexts.mu.Lock()
	defer g.contexts.mu.Unlock()
	for _, ctx := range g.contexts.byName {
		ctx.forked.Store(true)
	}
}

// busy reports whether any process runs, other than the Python of a context.
func (g *guest) busy() bool {
	own := map[*group]int{}
	g.contexts.mu.Lock()
	for _, ctx := range g.contexts.byName {
		own[ctx.group] = 1
	}
	g.contexts.mu.Unlock()
	running, left := g.groups.list()
	for _, group := range append(running, left...) {
		if len(group.pids()) > own[group] {
			return true
		}
	}
	return false
}
