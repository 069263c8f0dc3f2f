package sentry

// mendStubFilters has nothing to do: gVisor's are compiled for this architecture.
func mendStubFilters() error { return nil }
