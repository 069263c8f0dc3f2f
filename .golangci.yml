version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    # Who may import whom. cmd/sbx may import anything, and so may tests and what only tests use.
    # A name is a prefix unless it ends in $.
    depguard:
      rules:
        contracts:
          list-mode: lax
          files:
            - "${base-path}/pkg/api/**"
            - "${base-path}/pkg/driver/*.go"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/image$
            - sbx/internal/base/link$
          deny:
            - {pkg: sbx/, desc: "a contract imports only the other, and the types that a driver is given"}
        base:
          list-mode: lax
          files:
            - "${base-path}/internal/base/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/
          deny:
            - {pkg: sbx/, desc: "base imports only the contracts"}
        sys:
          list-mode: lax
          files:
            - "${base-path}/internal/sys/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/
            - sbx/internal/sys/
          deny:
            - {pkg: sbx/, desc: "sys imports only the contracts and base"}
        proto:
          list-mode: lax
          files:
            - "${base-path}/internal/proto/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/
            - sbx/internal/sys/
            - sbx/internal/proto/
          deny:
            - {pkg: sbx/, desc: "proto imports only the contracts, base and sys"}
        state:
          list-mode: lax
          files:
            - "${base-path}/internal/state/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/
            - sbx/internal/sys/
            - sbx/internal/proto/
            - sbx/internal/state/
          deny:
            - {pkg: sbx/, desc: "state imports only the contracts, base, sys and proto"}
        components:
          list-mode: lax
          files:
            - "${base-path}/pkg/driver/*/**"
            - "${base-path}/pkg/guest/**"
            - "${base-path}/pkg/network/**"
            - "${base-path}/pkg/client/**"
            - "${base-path}/gitsync/**"
            - "${base-path}/sshgw/**"
            - "${base-path}/templates/**"
            - "${base-path}/snapshot/**"
            - "!${base-path}/pkg/driver/internal/conformance/**"
            - "!${base-path}/pkg/driver/internal/nested/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/
            - sbx/internal/sys/
            - sbx/internal/proto/
            - sbx/internal/state/
            - sbx/pkg/driver/internal/jail
            - sbx/pkg/driver/internal/memlayer
            - sbx/pkg/driver/internal/microvm
            - sbx/pkg/driver/internal/store
            - sbx/pkg/driver/internal/sweeper
            - sbx/pkg/driver/firecracker/internal/
            - sbx/pkg/driver/gvisor/internal/
            - sbx/pkg/driver/qemu/internal/
            - sbx/pkg/guest/internal/
            - sbx/pkg/network/internal/
            - sbx/pkg/client/internal/
            - sbx/gitsync/internal/
            - sbx/sshgw/internal/
            - sbx/templates/internal/
            - sbx/snapshot/internal/
          deny:
            - {pkg: sbx/, desc: "a component imports only the contracts, internal and its own subtree; workspace joins components"}
        frontends:
          list-mode: lax
          files:
            - "${base-path}/pkg/mcp/**"
            - "${base-path}/pkg/tui/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver$
            - sbx/internal/base/
            - sbx/internal/sys/
            - sbx/internal/proto/
            - sbx/internal/state/
            - sbx/pkg/client$
          deny:
            - {pkg: sbx/, desc: "a front end reaches workspaces through pkg/client"}
        workspace:
          list-mode: lax
          files:
            - "${base-path}/workspace/**"
            - "!$test"
          allow:
            - sbx/pkg/api$
            - sbx/pkg/driver
            - sbx/internal/base/
            - sbx/internal/sys/
            - sbx/internal/proto/
            - sbx/internal/state/
            - sbx/pkg/guest$
            - sbx/pkg/network$
            - sbx/pkg/client$
            - sbx/gitsync$
            - sbx/sshgw$
            - sbx/templates$
            - sbx/snapshot$
            - sbx/workspace
          deny:
            - {pkg: sbx/, desc: "workspace imports no front end and nothing that is for tests"}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
