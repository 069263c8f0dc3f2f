package layout

// Tenants holds a directory for each tenant.
func (h Home) Tenants() string { return in(h, "tenants") }

func (h Home) Tenant(name string) Tenant { return Tenant(in(h.Tenants(), name)) }

// TenantsLock is held while a tenant is made or changed.
func (h Home) TenantsLock() string { return in(h.Tenants(), ".lock") }

// TenantsShared holds what every tenant may read: the program, and the certificates that the host trusts.
func (h Home) TenantsShared() string { return in(h.Tenants(), ".shared") }
func (h Home) TenantProgram() string { return in(h.TenantsShared(), "sbx") }

// Tenant is the directory of one tenant. It is the operator's, but for Home, Cache, User and Temp.
type Tenant string

func (t Tenant) Record() string   { return in(t, "tenant.json") }
func (t Tenant) Lock() string     { return in(t, "tenant.lock") }
func (t Tenant) CrashLog() string { return in(t, "daemon-crash.log") }

// Master has the operator's own copy of the quota.
func (t Tenant) Master() Home { return Home(t) }

func (t Tenant) Home() Home   { return Home(in(t, "state")) }
func (t Tenant) Cache() Cache { return Cache(in(t, "cache")) }

// User and Temp are its daemon's $HOME and $TMPDIR.
func (t Tenant) User() string { return in(t, "user") }
func (t Tenant) Temp() string { return in(t, "tmp") }
