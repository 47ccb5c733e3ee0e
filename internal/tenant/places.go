package tenant

// Places counts what each owner holds of a limit that all share. Long calls of one owner could fill
// it for minutes, so an owner that holds less than an eighth of it may go beyond it, until twice the limit is in use.
// It has no lock of its own.
type Places struct {
	Limit int

	used int
	held map[string]int
}

// Free gives the places that are left within the limit. It is negative beyond that.
func (p *Places) Free() int { return p.Limit - p.used }

// Held gives the places that an owner holds.
func (p *Places) Held(owner string) int { return p.held[owner] }

// Assured reports whether an owner gets a place even if none is free.
func (p *Places) Assured(owner string) bool {
	return p.held[owner] < max(1, p.Limit/8) && -p.Free() < p.Limit
}

// Take counts one more place.
func (p *Places) Take(owner string) {
	if p.held == nil {
		p.held = map[string]int{}
	}
	p.used++
	p.held[owner]++
}

// Return undoes Take.
func (p *Places) Return(owner string) {
	p.used--
	if p.held[owner]--; p.held[owner] == 0 {
		delete(p.held, owner)
	}
}
