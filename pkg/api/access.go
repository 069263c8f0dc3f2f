package api

// A Listener is a TCP socket that listens in a workspace, as the guest describes it.
type Listener struct {
	Port    int    `json:"port"`
	Address string `json:"address"`
	PID     int    `json:"pid"`
	Process string `json:"process"`
}

// PortRequest names a port on a workspace's loopback.
type PortRequest struct {
	Port int `json:"port"`
}
