package e2e

import (
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/e2e/internal/visitors"
)

func visited(t *testing.T, env ...string) visitors.Server {
	api, ssh := "127.0.0.1:"+freePort(t), "127.0.0.1:"+freePort(t)
	h := rig.New(t, append(env, "SBX_API_LISTEN="+api, "SBX_SSH_LISTEN="+ssh)...)
	return visitors.Open(visitors.Server{Operator: h, API: []string{"http://" + api}, SSH: []string{ssh}, Domain: "localhost"})
}

func TestTenantsPreviewsAndSSHKeys(t *testing.T) {
	t.Parallel()
	s := visited(t)
	s.Namesakes("", "acme", "bolt")
	s.Previews()
	s.OverSSH()
}

func TestTenantsOfTheE2BAPI(t *testing.T) {
	t.Parallel()
	python := rig.Python(t, "python")
	if !outside.Alone(t, "e2b-base") {
		return
	}
	s := visited(t, "SBX_MEMORY=768M")
	own := rig.JSON[map[string]string](s.Operator, "e2b", "env")
	s.API = []string{own["E2B_API_URL"]}
	h := s.WithE2B().With("OPERATORS_KEY=" + own["E2B_API_KEY"])
	visitors.RunE2B(h, python, rig.Effort([]string{"Apart", "OneHost"}, []string{"Apart", "OneHost", "Stored"})...)
	rig.Equal(t, "the operator's workspaces", s.Operator.States(), "")
	h.Refused(2, "one address for all", "e2b", "stop")
}
