package payload

// HelperArgv is the command line that runs a guest's payload with other
// arguments than the agent's. The guest must have been booted by this build.
func HelperArgv(args ...string) ([]string, error) {
	loader, err := loaderOf(self)
	return argv(loader != "", args...), err
}
