package layout

// Timers holds the idle limit, the TTL and the hold. It is written when the
// creation is finished, so that no timer runs before that.
func (w Workspace) Timers() string { return in(w, "timers.json") }

// Activity is where a supervisor says what its guest is doing, so that nobody has to wait for an answer.
func (w Workspace) Activity() string { return in(w.Run(), "activity.json") }
