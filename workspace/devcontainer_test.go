package workspace

import (
	"testing"

	"sbx/gitsync"
	"sbx/pkg/api"
)

func TestAWebAddressNamesAFolder(t *testing.T) {
	for repo, want := range map[string]string{
		"https://example.test/team/app/tree/feat/x/svc/api": "svc/api",
		"https://example.test/team/app/-/tree/feat/x/svc":   "svc",
		"https://example.test/team/app/tree/feat/x":         "",
		"git@example.test:team/app.git":                     "",
	} {
		if got := devContainerSource(api.CreateRequest{Repo: repo}, &gitsync.Checkout{Ref: "feat/x"}).Within; got != want {
			t.Errorf("%s: got %q, want %q", repo, got, want)
		}
	}
}
