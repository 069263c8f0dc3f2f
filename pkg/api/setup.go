package api

// Setup says how a new workspace is made ready.
type Setup struct {
	// Devcontainer is the path of the devcontainer.json within the first
	// repository. Empty means the one in a usual place, if there is one.
	Devcontainer string `json:"devcontainer,omitempty"`
	// Trust lets that file run a command on the daemon's host, and read its files and LocalEnv.
	Trust bool `json:"trust,omitempty"`
	// LocalEnv is the caller's environment, for ${localEnv:NAME} and
	// initializeCommand. It is used only with Trust, and is not stored.
	LocalEnv map[string]string `json:"local_env,omitempty"`
	// Fresh runs the set-up even if it has been captured, and replaces that capture.
	Fresh bool `json:"fresh,omitempty"`
	// OnStart are shell commands that run now and after each boot from disk.
	OnStart []string `json:"on_start,omitempty"`
	// Tools are added to the image from conda-forge, each as NAME or NAME@VERSION.
	// "auto" stands for those that the first repository's files ask for.
	Tools []string `json:"tools,omitempty"`
	// Personal goes on top of all the rest.
	Personal *Personal `json:"personal,omitempty"`
}

// Personal is what one person wants in each workspace, whatever the project. The daemon
// has none of its own. What cannot be done is told in a notice, and the create goes on.
type Personal struct {
	// Dotfiles is a tar archive, compressed with gzip. It is unpacked as ~/dotfiles and installed.
	Dotfiles []byte `json:"dotfiles,omitempty"`
	// Packages are those of the image's distribution.
	Packages []string `json:"packages,omitempty"`
	// Tools are as in [Setup], and give way to one of the same name there.
	Tools   []string `json:"tools,omitempty"`
	OnStart []string `json:"on_start,omitempty"`
	// Shell is the name or the path of the user's login shell. It is installed if the image lacks it.
	Shell string `json:"shell,omitempty"`
	// TimeZone is a name such as Europe/Berlin.
	TimeZone string `json:"time_zone,omitempty"`
}
