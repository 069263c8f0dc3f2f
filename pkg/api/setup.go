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
}
