package layout

// Node is the directory with what a member of a cluster knows beyond its workspaces.
type Node string

func (h Home) Node() Node { return Node(in(h, "node")) }

// Identity tells this state directory from any other that is given the node's name.
func (n Node) Identity() string { return in(n, "identity.json") }

// Ledger has a record for each lasting workspace, of all tenants.
func (n Node) Ledger() string { return in(n, "ledger") }

// Mirrors has a record for each tenant, of the shared files that it was given.
func (n Node) Mirrors() string           { return in(n, "mirrors") }
func (n Node) Mirror(name string) string { return in(n, "mirrors", name+".json") }
