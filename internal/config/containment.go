package config

// containmentKeys are the settings that hold a workspace in. The command line
// reads them apart from [Keys], because they depend on other flags.
func containmentKeys() []string {
	return []string{"egress", "bandwidth", "max-connections", "audit-keep"}
}
