package workspace

import "time"

// NamedSince says when a workspace took its name. What the name's audit log has from before may be another's.
func (l *listing) NamedSince(name string) (time.Time, error) {
	w, err := l.observe(name)
	if err != nil {
		return time.Time{}, err
	}
	return w.tenancy(w.renames()).Since, nil
}
