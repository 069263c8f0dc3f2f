package apt

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"sbx/templates/internal/store"
)

// A Client is an apt with a state of its own, which downloads and unpacks
// packages without installing them and needs no privilege.
type Client struct {
	job *store.Job
	dir string
	env []string
}

// NewClient fetches and verifies the package lists for a Debian architecture.
func NewClient(ctx context.Context, job *store.Job, scratch, arch string) (*Client, error) {
	settings, err := FromHost(ctx, scratch)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(scratch, "apt")
	// The directory is private because of the passwords, so apt cannot change user.
	config := fmt.Sprintf(`Dir %q;
Dir::State::status "/dev/null";
APT::Architecture %q;
APT::Architectures %[2]q;
APT::Sandbox::User "root";
Dir::Cache::srcpkgcache "";
`, dir, arch)
	for _, sub := range []string{"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/cache/apt", "debs"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, err
		}
	}
	for name, text := range map[string]string{
		"apt.conf":             config + settings.Config,
		"etc/apt/sources.list": settings.Sources,
		"etc/apt/auth.conf":    settings.Auth,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	c := &Client{job: job, dir: dir, env: append(settings.Env, "APT_CONFIG="+filepath.Join(dir, "apt.conf"))}
	return c, Run(ctx, job, c.command("apt-get", "-oAPT::Status-Fd=1", "update", "--error-on=any"), "Reading Debian's package lists")
}

func (c *Client) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env, cmd.Dir = c.env, filepath.Join(c.dir, "debs")
	return cmd
}

// Dependency gives the package that a metapackage stands for.
func (c *Client) Dependency(ctx context.Context, metapackage string) (string, error) {
	var out strings.Builder
	cmd := c.command("apt-cache", "depends", metapackage)
	cmd.Stdout = &out
	if err := Run(ctx, c.job, cmd, "Looking up "+metapackage); err != nil {
		return "", err
	}
	_, rest, _ := strings.Cut(out.String(), "Depends:")
	words := strings.Fields(rest)
	if len(words) == 0 {
		return "", fmt.Errorf("the package %s depends on nothing", metapackage)
	}
	return words[0], nil
}

// Extract downloads the packages and unpacks their files under root. No script
// of theirs runs. what names them in progress events.
func (c *Client) Extract(ctx context.Context, what, root string, packages ...string) error {
	download := c.command("apt-get", append([]string{"-oAPT::Status-Fd=1", "download"}, packages...)...)
	if err := Run(ctx, c.job, download, "Downloading "+what); err != nil {
		return err
	}
	debs, err := os.ReadDir(download.Dir)
	if err != nil {
		return err
	}
	for _, deb := range debs {
		if err := Run(ctx, c.job, c.command("dpkg-deb", "--extract", deb.Name(), root), "Unpacking "+what); err != nil {
			return err
		}
		if err := os.Remove(filepath.Join(download.Dir, deb.Name())); err != nil {
			return err
		}
	}
	return nil
}
