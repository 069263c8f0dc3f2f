package api

// Compose names the Compose project that runs in a new workspace.
type Compose struct {
	// Files are laid over one another, and replace a devcontainer.json's dockerComposeFile. Each is a
	// path within the first repository, or an absolute path on the daemon's host. A directory stands for
	// the Compose file in it, and the override file beside that.
	Files    []string `json:"files,omitempty"`
	Profiles []string `json:"profiles,omitempty"`
	// Services leaves out all but these and what they depend on.
	Services []string `json:"services,omitempty"`
}

// ServiceState is where a Compose service is in its life.
type ServiceState string

const (
	ServiceWaiting    ServiceState = "waiting" // for what it depends on
	ServiceRunning    ServiceState = "running"
	ServiceRestarting ServiceState = "restarting"
	ServiceExited     ServiceState = "exited"
	ServiceStopped    ServiceState = "stopped"
	ServiceFailed     ServiceState = "failed" // it could not be started
)

// ServiceHealth is what a running service's health check says. It is empty if there is no check.
type ServiceHealth string

const (
	HealthStarting ServiceHealth = "starting"
	Healthy        ServiceHealth = "healthy"
	Unhealthy      ServiceHealth = "unhealthy"
)

// A Service is one of a workspace's Compose project, as its guest describes it.
type Service struct {
	Name   string        `json:"name"`
	Image  string        `json:"image"`
	State  ServiceState  `json:"state"`
	Health ServiceHealth `json:"health"`
	// PID is as the workspace sees it, or 0.
	PID int `json:"pid"`
	// Exit is how it last ended, unless it runs.
	Exit     *Exit         `json:"exit"`
	Restarts int           `json:"restarts"`
	Ports    []ServicePort `json:"ports"`
	// Problem says why it has failed or is unhealthy.
	Problem string `json:"problem,omitempty"`
}

// A ServicePort is a TCP port of the workspace that leads to one of a service.
type ServicePort struct {
	Published uint16 `json:"published"`
	Target    uint16 `json:"target"`
}

// ServicesRequest names services. None means all.
type ServicesRequest struct {
	Services []string `json:"services,omitempty"`
}
