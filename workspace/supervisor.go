package workspace

import (
	"sbx/workspace/internal/supervisor"
	"sbx/workspace/internal/supervisorapi"
)

// SupervisorRole is the first argument of a process that is to call [SupervisorMain].
const SupervisorRole = supervisorapi.Role

// SupervisorMain runs the process that owns one running workspace, and returns its exit code.
// A [Manager] starts those from its own binary.
func SupervisorMain() int { return supervisor.Main() }

// A Session is a supervisor's promise to serve a client's connection.
type Session = supervisorapi.Session
