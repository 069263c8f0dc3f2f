package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"sbx/pkg/api"
)

const (
	shutdownCheck = "shutdown"
	// wantedStop is TimeoutStopSec of packaging/sbx.service. With less than shortStop, one workspace may not be saved.
	wantedStop, shortStop = 5 * time.Minute, time.Minute
)

func userUnit() string { return fmt.Sprintf("user@%d.service", os.Getuid()) }

// stopLimitScript names its file so that it is read after Ubuntu's timeout.conf.
func stopLimitScript() string {
	dir := "/etc/systemd/system/" + userUnit() + ".d"
	return fmt.Sprintf(`mkdir -p %s && printf "[Service]\nTimeoutStopSec=5min\n" >%[1]s/zz-sbx.conf && systemctl daemon-reload`, dir)
}

// examineShutdown asks systemd how long it gives all of this user's units to stop. It gives nothing on a host without systemd.
func examineShutdown(ctx context.Context) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "systemctl", "show", userUnit(), "--property=TimeoutStopUSec", "--value").Output()
	text := strings.TrimSpace(string(out))
	if err != nil || text == "" {
		return nil
	}
	check := api.Check{Name: shutdownCheck, Status: "ok", Detail: "systemd's limit for saving your workspaces is " + text}
	// What this cannot read is "infinity", or days and more.
	limit, err := time.ParseDuration(strings.NewReplacer("min", "m", " ", "").Replace(text))
	if err != nil || limit >= wantedStop {
		return []api.Check{check}
	}
	check.Remedy = "for 5 minutes, run: " + Fix{Script: stopLimitScript()}.String()
	if limit < shortStop {
		check.Status, check.Detail = "warn", check.Detail+", so their files are kept but their processes may not be"
	}
	return []api.Check{check}
}
