package names

import "sbx/internal/base/problem"

// maxTenant leaves room for what Kubernetes objects put around the name.
const maxTenant = 40

// CheckTenant refuses a name that could not be part of a host name or of an object's.
func CheckTenant(name string) error {
	if name == "" || name != Slug(name) || len(name) > maxTenant {
		return problem.New(problem.Invalid, "%.80q cannot name a tenant", name).Next("use up to %d lower-case letters, digits and inner hyphens", maxTenant)
	}
	return nil
}
