package procfs

import (
	"fmt"
	"os"
	"strings"
)

// A Member is a process of a session.
type Member struct {
	PID, Parent        int
	Name               string
	Argv               []string
	Foreground, Asleep bool
	// Redirected says that its standard input is no terminal.
	Redirected bool
	// Sleeps counts the times that it has begun to wait.
	Sleeps int64
}

// Session lists the live processes of a session.
func Session(id int) (members []Member) {
	processes, _ := list() // Without /proc there is nothing to know.
	for _, p := range processes {
		if p.session != id || p.state == "Z" {
			continue
		}
		m := Member{PID: p.pid, Parent: p.parent, Name: p.name, Foreground: p.foreground, Asleep: p.state == "S"}
		m.Argv = strings.FieldsFunc(read(fmt.Sprint(p.pid, "/cmdline")), func(c rune) bool { return c == 0 })
		input, _ := os.Readlink(fmt.Sprint("/proc/", p.pid, "/fd/0")) // It may have closed it.
		m.Redirected = !strings.HasPrefix(input, "/dev/pts/") && input != "/dev/tty"
		_, sleeps, _ := strings.Cut(read(fmt.Sprint(p.pid, "/status")), "\nvoluntary_ctxt_switches:")
		_, _ = fmt.Sscan(sleeps, &m.Sleeps) // It may have just gone.
		members = append(members, m)
	}
	return members
}
