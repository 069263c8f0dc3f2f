// Package layout names the paths of the state directory and the cache.
// docs/internals/architecture.md draws the same tree.
package layout

import (
	"fmt"
	"os"
	"path/filepath"
)

// Home is a state directory. Everything a workspace or a snapshot needs is in it.
type Home string

// Cache holds what can be downloaded or built again. State directories share it.
type Cache string

// FindHome reads $SBX_HOME, or gives the default.
func FindHome() (Home, error) {
	dir, err := find("SBX_HOME", "XDG_DATA_HOME", ".local/share", "sbx")
	return Home(dir), err
}

// FindCache reads $SBX_CACHE, or gives the default.
func FindCache() (Cache, error) {
	dir, err := find("SBX_CACHE", "XDG_CACHE_HOME", ".cache", "sbx")
	return Cache(dir), err
}

// FindConfig reads $SBX_CONFIG, or gives the default path of the config file.
func FindConfig() (string, error) {
	return find("SBX_CONFIG", "XDG_CONFIG_HOME", ".config", "sbx/config.toml")
}

func find(own, xdg, underHome, name string) (string, error) {
	if path := os.Getenv(own); path != "" {
		return filepath.Abs(path)
	}
	// The XDG specification has relative values ignored.
	if base := os.Getenv(xdg); filepath.IsAbs(base) {
		return filepath.Join(base, name), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("neither $%s nor $HOME is set", own)
	}
	return filepath.Join(home, underHome, name), nil
}

func in[D ~string](dir D, names ...string) string {
	return filepath.Join(append([]string{string(dir)}, names...)...)
}

func (h Home) DaemonSocket() string   { return in(h, "daemon.sock") }
func (h Home) DaemonLock() string     { return in(h, "daemon.lock") }
func (h Home) DaemonLog() string      { return in(h, "daemon.log") }
func (h Home) DaemonCrashLog() string { return in(h, "daemon-crash.log") }
func (h Home) Workspaces() string     { return in(h, "workspaces") }
func (h Home) Snapshots() string      { return in(h, "snapshots") }

// FailedLog keeps the log of the last guest that was removed for failing to start.
func (h Home) FailedLog() string { return in(h, "failed-start.log") }

// DriverFailure says that a driver's guests do not start on this host.
func (h Home) DriverFailure(driver string) string { return in(h, "failed", driver+".json") }

// Told holds a mark for each note about the host that is given only once.
func (h Home) Told() string { return in(h, "told") }

// Pending holds an empty file for each create or fork that is under way.
// Removing that file commits all the workspaces of the operation at once.
func (h Home) Pending() string { return in(h, "pending") }

// Scratch holds what is being built or deleted. Nothing in it outlives a daemon.
func (h Home) Scratch() string { return in(h, "scratch") }

// Bases holds this state directory's links to, or copies of, [Cache.Bases].
func (h Home) Bases() string { return in(h, "bases") }

// Pool holds the guests that wait for a create. One that has been taken leaves a link to its workspace.
func (h Home) Pool() string { return in(h, "pool") }

func (h Home) Spare(id string) Workspace { return Workspace(in(h.Pool(), id)) }

// Shared is where a driver keeps what its disks share but cannot hard-link.
func (h Home) Shared(driver string) string { return in(h, "shared", driver) }

func (h Home) Base(key string) Machine         { return Machine(in(h.Bases(), key)) }
func (h Home) Workspace(name string) Workspace { return Workspace(in(h.Workspaces(), name)) }
func (h Home) Snapshot(name string) Snapshot   { return Snapshot(in(h.Snapshots(), name)) }

// Templates holds built root file systems and kernels.
func (c Cache) Templates() string { return in(c, "templates") }

// Bases holds the captures of freshly booted templates, which create restores.
func (c Cache) Bases() string { return in(c, "bases") }

func (c Cache) Base(key string) Machine { return Machine(in(c.Bases(), key)) }

// NextBase is where the holder of BaseLock writes a base before publishing it.
func (c Cache) NextBase(key string) Machine { return Machine(in(c.Bases(), key+".next")) }
func (c Cache) BaseLock(key string) string  { return in(c.Bases(), key+".lock") }

// Runtimes holds downloaded runtime programs.
func (c Cache) Runtimes() string { return in(c, "runtimes") }

// Workspace is the directory of one workspace. A fork inherits only its Machine.
type Workspace string

func (w Workspace) Record() string        { return in(w, "workspace.json") }
func (w Workspace) Machine() Machine      { return Machine(in(w, "machine")) }
func (w Workspace) Lock() string          { return in(w, "supervisor.lock") }
func (w Workspace) Socket() string        { return in(w, "supervisor.sock") }
func (w Workspace) SupervisorLog() string { return in(w, "supervisor.log") }
func (w Workspace) ConsoleLog() string    { return in(w, "console.log") }

// Unclean exists from the moment a guest runs until it is paused or stopped,
// so finding it with no supervisor means a crash.
func (w Workspace) Unclean() string { return in(w, "unclean") }

// Run is the driver's scratch space, emptied before each start.
func (w Workspace) Run() string { return in(w, "run") }

// Snapshot is the directory of one snapshot.
type Snapshot string

func (s Snapshot) Record() string   { return in(s, "snapshot.json") }
func (s Snapshot) Machine() Machine { return Machine(in(s, "machine")) }

// Machine is the directory of one guest, the same in a workspace, a snapshot
// and a base. The driver names the files inside Disk and Memory.
type Machine string

func (m Machine) Record() string { return in(m, "machine.json") }
func (m Machine) Disk() string   { return in(m, "disk") }

// Memory exists only while the disk is exactly as it was when the memory was saved.
func (m Machine) Memory() string { return in(m, "memory") }

// NextMemory is where Memory is written before it is published.
func (m Machine) NextMemory() string { return in(m, "memory.next") }

// SpentMemory is what Memory is renamed to before a restored guest runs,
// so that it is never restored again. It is deleted once the guest runs.
func (m Machine) SpentMemory() string { return in(m, "memory.spent") }

// MemoryRecord names the record in one of the three memory directories.
func MemoryRecord(memoryDir string) string { return in(memoryDir, "memory.json") }
