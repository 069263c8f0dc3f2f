package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/pkg/api"
)

func TestPipesInATenantsDirectoryHoldTheOperatorUpNowhere(t *testing.T) {
	d := startDaemon(t, "")
	d.withTenant("web")
	home := d.home.Tenant("web").Home()
	must(t, os.Remove(home.Quota()))
	for _, path := range []string{home.Quota(), home.DaemonLock()} {
		must(t, syscall.Mkfifo(path, 0o600))
	}
	d.owner.want("PUT /v1/tenants/web", `{"max":{"workspaces":3}}`, 200, "")
	d.owner.want("DELETE /v1/tenants/web", "", 200, "")
}

func TestTheOperatorSeesWhichTenantTakesUpTheDisk(t *testing.T) {
	d := startDaemon(t, "")
	d.withTenant("web").want("GET /v1/secrets", "", 200, "")
	const size = 1 << 20
	must(t, os.WriteFile(filepath.Join(string(d.home.Tenant("web").Cache()), "mirror"), []byte(strings.Repeat("x", size)), 0o600))
	var usage api.Usage
	d.owner.want("GET /v1/usage", "", 200, "").into(t, &usage)
	if items := usage.Items; len(items) != 1 || items[0].Kind != "tenant" || items[0].Name != "web" || items[0].OwnBytes < size {
		t.Errorf("the items are %+v", items)
	}
}
