package config

// The settings that are not flags of create.
const (
	// SSHListen is the TCP address on which the daemon serves SSH.
	SSHListen = "ssh-listen"
	// Editor is what `sbx open` starts.
	Editor = "editor"
)

func allKeys() []string { return append(append(Keys(), containmentKeys()...), SSHListen, Editor) }
