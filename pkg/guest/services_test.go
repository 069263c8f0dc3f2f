package guest

import (
	"fmt"
	"testing"

	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

func TestWhatADependencyWaitsFor(t *testing.T) {
	failure := &api.Exit{Code: 1}
	for _, c := range []struct {
		status serviceStatus
		// One letter for each condition: met, wait, or give up.
		want string
	}{
		{serviceStatus{state: api.ServiceWaiting}, "www"},
		{serviceStatus{state: api.ServiceRunning}, "mgw"},
		{serviceStatus{state: api.ServiceRunning, health: api.HealthStarting}, "mww"},
		{serviceStatus{state: api.ServiceRunning, health: api.Healthy}, "mmw"},
		{serviceStatus{state: api.ServiceRunning, health: api.Unhealthy}, "mgg"},
		{serviceStatus{state: api.ServiceRestarting, exit: failure, crashes: 1}, "mww"},
		{serviceStatus{state: api.ServiceRestarting, exit: failure, crashes: maxCrashes}, "mgg"},
		{serviceStatus{state: api.ServiceExited, exit: &api.Exit{}}, "mgm"},
		{serviceStatus{state: api.ServiceExited, exit: failure}, "mgg"},
		{serviceStatus{state: api.ServiceStopped, exit: &api.Exit{}}, "ggg"},
		{serviceStatus{state: api.ServiceFailed}, "ggg"},
	} {
		got := ""
		for _, condition := range []string{agentproto.ConditionStarted, agentproto.ConditionHealthy, agentproto.ConditionCompleted} {
			switch met, obstacle := c.status.meets(condition); {
			case met:
				got += "m"
			case obstacle == "":
				got += "w"
			default:
				got += "g"
			}
		}
		if got != c.want {
			t.Errorf("%+v: got %s, want %s", c.status, got, c.want)
		}
	}
}

func TestAServiceBringsWhatItDependsOn(t *testing.T) {
	on := func(name string) []agentproto.Dependency { return []agentproto.Dependency{{Service: name}} }
	k := newServices(nil, []agentproto.Service{{Name: "db"}, {Name: "mail"}, {Name: "api", DependsOn: on("db")}, {Name: "web", DependsOn: on("api")}})
	var names []string
	for _, s := range k.choose([]string{"web"}, true) {
		names = append(names, s.Name)
	}
	if got := fmt.Sprint(names); got != "[db api web]" {
		t.Errorf("got %s", got)
	}
}
