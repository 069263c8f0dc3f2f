package layout

// Setups holds the captures of workspaces that had just been set up. They may
// hold private repositories and variables, so they are not in the shared cache.
func (h Home) Setups() string { return in(h, "setups") }

func (h Home) Setup(key string) Setup { return Setup(in(h.Setups(), key)) }

// Setup is the directory of one captured set-up. Its time is that of its last use.
type Setup string

func (s Setup) Machine() Machine { return Machine(in(s, "machine")) }

// Features holds the dev container features that have been downloaded.
func (c Cache) Features() string { return in(c, "features") }
