package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// serverFiles build PostgreSQL and Redis into images that start as the usual ones do: as root, with a
// temporary server on a socket for the first set-up, and then as the database's own user.
func serverFiles() map[string]string {
	return map[string]string{
		".devcontainer/Dockerfile": `FROM sbx/base AS packages
USER root
RUN apt-get update -qq && apt-get install -y --no-install-recommends postgresql redis-server

FROM packages AS app
USER dev

FROM packages AS redis
RUN install -d -o redis /data
WORKDIR /data
USER redis
EXPOSE 6379
CMD ["redis-server", "--protected-mode", "no"]

FROM packages AS postgres
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data
RUN install -d -o postgres -m 700 $PGDATA
COPY --chmod=755 start-postgres /usr/local/bin/
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["start-postgres"]
CMD ["postgres", "-c", "listen_addresses=*"]
`,
		".devcontainer/start-postgres": `#!/bin/sh -e
[ $(id -u) != 0 ] || exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
cd /
if [ ! -s $PGDATA/PG_VERSION ]; then
	initdb --no-sync
	echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
	pg_ctl -o "-c listen_addresses=''" -w start
	sleep 2
	psql -c "alter user postgres password '${POSTGRES_PASSWORD:?}'"
	pg_ctl -w stop
fi
exec "$@"
`,
	}
}

func TestComposeDevContainersWithPostgreSQLAndRedis(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	h := rig.New(t)
	const (
		setUp = `psql -c 'create table notes (body text)' -c \"insert into notes values ('set up')\" && redis-cli -h redis set owner parent`
		read  = `psql -Atc 'select body from notes'; redis-cli -h redis get owner`
	)
	for _, shape := range []struct {
		name, db, checkout, ports string
		files                     map[string]string
	}{
		{"rails", "postgres", "/workspaces/rails", "[3000 5432 6379]", map[string]string{
			devcontainerFile: `{"dockerComposeFile": "compose.yaml", "service": "rails-app", "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}",
				"containerEnv": {"PGHOST": "postgres", "PGUSER": "postgres", "PGPASSWORD": "secret"},
				"forwardPorts": [3000, "postgres:5432", "redis:6379"], "postCreateCommand": "` + setUp + `"}`,
			".devcontainer/compose.yaml": `name: shop
services:
  rails-app:
    build: {context: ., target: app}
    volumes: ["../..:/workspaces:cached"]
    command: sleep infinity
    depends_on: [postgres, redis]
  redis:
    build: {context: ., target: redis}
    restart: unless-stopped
    volumes: ["redis-data:/data"]
  postgres:
    build: {context: ., target: postgres}
    restart: unless-stopped
    networks: [default]
    volumes: ["postgres-data:/var/lib/postgresql/data"]
    environment: {POSTGRES_PASSWORD: secret}
volumes: {redis-data: null, postgres-data: null}
`}},
		{"mastodon", "db", "/workspaces/mastodon", "[3000 4000]", map[string]string{
			devcontainerFile: `{"dockerComposeFile": ["compose.yaml"], "service": "app", "workspaceFolder": "/workspaces/mastodon",
				"forwardPorts": [3000, 4000], "postCreateCommand": "touch node_modules/installed && ` + setUp + `"}`,
			".devcontainer/compose.yaml": `services:
  app:
    working_dir: /workspaces/mastodon/
    build: {context: ., target: app}
    volumes: ["..:/workspaces/mastodon:cached", "modules:/workspaces/mastodon/node_modules"]
    environment: {PGHOST: db, PGUSER: postgres, PGPASSWORD: secret}
    command: sleep infinity
    ports: ["127.0.0.1:3000:3000", "127.0.0.1:4000:4000"]
    networks: [external_network, internal_network]
    depends_on: {db: {condition: service_healthy}}
  db:
    build: {context: ., target: postgres}
    restart: unless-stopped
    volumes: ["postgres-data:/var/lib/postgresql/data"]
    environment: {POSTGRES_PASSWORD: secret}
    healthcheck: {test: [CMD, pg_isready, -U, postgres]}
    networks: [internal_network]
  redis:
    build: {context: ., target: redis}
    restart: unless-stopped
    volumes: ["redis-data:/data"]
    networks: [internal_network]
volumes: {postgres-data: null, redis-data: null, modules: null}
networks: {external_network: null, internal_network: {internal: true}}
`}},
	} {
		t.Run(shape.name, func(t *testing.T) {
			h := h.In(t)
			maps.Copy(shape.files, serverFiles())
			repo := h.Repo(shape.name, shape.files)
			h.Sbx("create", "w", "--repo", repo)
			h.Expect("w", "pwd; id -un; git status --short --untracked-files=no; "+read, shape.checkout+"\ndev\nset up\nparent")
			rig.Equal(t, "ports", fmt.Sprint(h.Info("w").ForwardPorts), shape.ports)

			// A connection between two services is part of a fork, with its open transaction.
			h.Sh("w", `mkfifo /tmp/sql; psql -Atq <>/tmp/sql >/tmp/answers 2>&1 &
				echo "begin; insert into notes values ('open'); select 'begun';" >/tmp/sql; until test -s /tmp/answers; do sleep 0.1; done`)
			h.Sbx("fork", "w", "try", "--count", "3")
			for _, name := range []string{"try-1", "try-2", "try-3"} {
				h.Sh(name, `echo "insert into notes values ('$(hostname)'); commit; select 'done';" >/tmp/sql; redis-cli -h redis set owner $(hostname)
					until grep -q '[^n]$' /tmp/answers; do sleep 0.1; done`)
			}
			for _, name := range []string{"try-1", "try-2", "try-3"} {
				h.Expect(name, read, "set up\nopen\n"+name+"\n"+name)
			}
			h.Expect("w", read, "set up\nparent")
			h.Sbx("stop", "try-2")
			h.Expect("try-2", read, "set up\nopen\ntry-2\ntry-2")
			if log := h.Sbx("logs", "try-2", "--service", shape.db); !strings.Contains(log, "received fast shutdown request") || strings.Contains(log, "not properly shut down") {
				t.Errorf("the database was not shut down by its own signal:\n%s", log)
			}

			h.Sbx("create", "again", "--repo", repo)
			h.Expect("again", read, "set up\nparent")
			const started = "psql -Atc 'select pg_postmaster_start_time()'"
			h.Expect("again", started, h.Sh("w", started))
			h.Sbx("rm", "--force", "w", "again", "try-1", "try-2", "try-3")
		})
	}
}
