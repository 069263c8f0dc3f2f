package layout

// Router has what a router mirrors, and its sockets. It is emptied at each start.
func (h Home) Router() string { return in(h, "router") }
