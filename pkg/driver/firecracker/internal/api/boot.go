package api

import (
	"context"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
)

// A Guest is a machine to boot. Paths are as Firecracker sees them.
type Guest struct {
	CPUs, MemoryMiB      int64
	Kernel, Initrd, Args string
	Drives               []Drive // vda, vdb and so on
	Tap, MAC             string
}

// A Drive is a raw disk image.
type Drive struct {
	ID, Path string
	Writable bool
}

// balloon adds a field of Firecracker 1.14.
type balloon struct {
	models.Balloon
	FreePageReporting bool `json:"free_page_reporting"`
}

// Configure describes g to a fresh process. Nothing runs before [Client.Boot].
func (c Client) Configure(ctx context.Context, g Guest) error {
	type resource struct {
		path string
		body any
	}
	resources := []resource{
		{"/machine-config", models.MachineConfiguration{VcpuCount: &g.CPUs, MemSizeMib: &g.MemoryMiB, TrackDirtyPages: true}},
		{"/boot-source", models.BootSource{KernelImagePath: &g.Kernel, InitrdPath: g.Initrd, BootArgs: g.Args}},
		{"/network-interfaces/eth0", models.NetworkInterface{IfaceID: new("eth0"), HostDevName: &g.Tap, GuestMac: g.MAC}},
		// The balloon is never inflated. It is how the guest reports the pages that it frees.
		{"/balloon", balloon{models.Balloon{AmountMib: new(int64(0)), DeflateOnOom: new(true)}, true}},
		{"/entropy", struct{}{}},
	}
	for _, d := range g.Drives {
		drive := models.Drive{DriveID: &d.ID, PathOnHost: &d.Path, IsReadOnly: new(!d.Writable), IsRootDevice: new(false)}
		if d.Writable {
			// The default ignores the guest's fsync.
			drive.CacheType = new(models.DriveCacheTypeWriteback)
			// With this engine no write is in flight once the guest is paused.
			drive.IoEngine = new(models.DriveIoEngineSync)
		}
		resources = append(resources, resource{"/drives/" + d.ID, drive})
	}
	for _, r := range resources {
		if err := c.send(ctx, http.MethodPut, r.path, r.body); err != nil {
			return err
		}
	}
	return nil
}

// Boot starts a configured guest.
func (c Client) Boot(ctx context.Context) error {
	return c.send(ctx, http.MethodPut, "/actions", models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)})
}
