// Package tenancy tells a daemon, and the processes that it starts, that they work for a tenant.
// Whatever they fetch is then a stranger's choice, and no credential of the host's goes with it.
package tenancy

import (
	"os"
	"strings"
)

// The operator's daemon sets these for a tenant's.
const (
	Variable        = "SBX_SERVES_TENANT"
	SourcesVariable = "SBX_TENANT_SOURCES"
)

// Name is empty in the operator's processes.
func Name() string { return os.Getenv(Variable) }

// Opens reports whether the operator lets tenants fetch from a host, whatever its address.
func Opens(host string) bool {
	for source := range strings.FieldsSeq(strings.ReplaceAll(os.Getenv(SourcesVariable), ",", " ")) {
		if Name() != "" && strings.EqualFold(strings.Trim(source, "[]"), strings.TrimSuffix(host, ".")) {
			return true
		}
	}
	return false
}
