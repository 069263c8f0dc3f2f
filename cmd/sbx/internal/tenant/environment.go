package tenant

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/hostnet"
)

// environment has only what says how this host works. The rest of the operator's may hold credentials.
func environment(home layout.Home, name string, r record) []string {
	dir := home.Tenant(name)
	settings, _ := config.Load() // the operator's daemon reports a mistake
	env := []string{
		tenancy.Variable + "=" + name, "SBX_HOME=" + string(dir.Home()), "SBX_CACHE=" + string(dir.Cache()), "HOME=" + dir.User(), "TMPDIR=" + dir.Temp(),
		// A guest that waits in a pool would take memory that no quota counts.
		"SBX_POOL=0", "SBX_E2B_LISTEN=off",
		// The host's own settings for git may name a credential helper.
		"GIT_CONFIG_NOSYSTEM=1",
	}
	for _, entry := range hostnet.Environ() {
		if r.UID != 0 {
			entry = shareBundle(home, entry)
		}
		env = append(env, entry)
	}
	passed := []string{
		"PATH", "TZ", "SBX_TIMEOUT_SCALE", "SBX_FAULTS", "SBX_FIRECRACKER", "SBX_TEST_KERNEL_ARGS", "SBX_DEBIAN_IMAGE",
		"SBX_DEBIAN_MIRROR", "SBX_DEBIAN_SECURITY_MIRROR", "PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS",
	}
	store, _ := settings.Lookup("store")
	if store != "" {
		env = append(env, "SBX_STORE="+strings.TrimRight(store, "/")+"/tenants/"+name)
	}
	for _, entry := range os.Environ() {
		key, value, _ := strings.Cut(entry, "=")
		// A mirror's address can end up in a guest, so one with a password stays behind.
		hasLogin := strings.Contains(value, "://") && strings.Contains(value, "@")
		if slices.Contains(passed, key) && !hasLogin || store != "" && strings.HasPrefix(key, "AWS_") {
			env = append(env, entry)
		}
	}
	// These are the defaults and the bounds of an E2B sandbox, which no command line applies.
	for _, key := range []string{"driver", "isolation", "cpus", "memory", "disk", "egress"} {
		if value, _ := settings.Lookup(key); value != "" {
			env = append(env, "SBX_"+strings.ToUpper(key)+"="+value)
		}
	}
	if mirrors, _ := settings.Lookup(config.TenantSources); mirrors != "" {
		env = append(env, tenancy.SourcesVariable+"="+mirrors)
	}
	return env
}

// shareBundle copies a file of certificates that a variable names, since it may be where only root can read.
func shareBundle(home layout.Home, entry string) string {
	key, path, _ := strings.Cut(entry, "=")
	if !strings.Contains(key, "CA") && key != "SSL_CERT_FILE" {
		return entry
	}
	shared := filepath.Join(home.TenantsShared(), key+".pem")
	if data, err := os.ReadFile(path); err != nil || durable.WriteFile(shared, data, 0o644) != nil {
		return entry
	}
	return key + "=" + shared
}

// CheckOwn keeps a tenant's state directory from a daemon that somebody started with their own environment.
func CheckOwn(home layout.Home) error {
	dir := layout.Tenant(filepath.Dir(string(home)))
	if _, err := os.Lstat(dir.Record()); err == nil && dir.Home() == home && tenancy.Name() == "" {
		return problem.New(problem.Invalid, "%s is a tenant's, whose daemon only the operator's may start", home).
			Next("use the operator's SBX_HOME, and SBX_TENANT=%s", filepath.Base(string(dir)))
	}
	return nil
}
