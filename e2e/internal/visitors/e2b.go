package visitors

import (
	"strings"

	"sbx/e2e/internal/rig"
)

// WithE2B gives a host for python/e2b_tenants.py: the SDK is acme's, and $OTHER_KEY is bolt's.
func (s Server) WithE2B() *rig.Host {
	other := rig.JSON[map[string]string](s.Operator, "e2b", "env", "--tenant", "bolt")
	// No resolver here knows the names below a domain.
	return s.In("acme").WithE2B().With("OTHER_KEY="+other["E2B_API_KEY"], "E2B_SANDBOX_URL="+other["E2B_API_URL"], "ADDRESSES="+strings.Join(s.API, " "))
}

// RunE2B runs classes of that file.
func RunE2B(h *rig.Host, python string, classes ...string) {
	h.T.Helper()
	h.Output(h.Tool(python, append([]string{rig.Absolute(h.T, "python", "e2b_tenants.py")}, classes...)...))
}
