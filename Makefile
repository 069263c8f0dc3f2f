# scripts/test installs what these targets need.

# Property tests draw the same cases on every run. Set another seed to explore.
export RAPID_SEED ?= 1

# What is shipped has no cgo. Only the race detector needs it.
export CGO_ENABLED ?= 0

# Compiling these libraries again with the race detector takes minutes, so
# packages that link one get the detector in test-long alone.
LARGE = sentry/kernel |/go-git/|/buildkit/|/go-containerregistry/|/firecracker-go-sdk/
TESTED = $(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)
E2E = sbx/e2e sbx/e2e/cluster
PLAIN = $(filter $(filter-out sbx/e2e/cluster,$(TESTED)),$(shell go list -f '{{.ImportPath}} {{.Deps}}' ./... | grep -E '$(LARGE)' | cut -d' ' -f1) sbx/pkg/driver/qemu)
RACED = $(filter-out $(PLAIN) $(E2E),$(TESTED))

# The end-to-end tests run on the driver that sbx picks. These also run on a microVM.
ON_QEMU = TestMainJob|TestCrashes|TestAFullHostDisk|TestAForkCopiesNoVolume|TestTheSyncBeforeAShutdown.*|TestTheSmallestWorkspace.*

.PHONY: generate build build-raced check-foreign image lint lint-chart api test test-fast test-cluster test-qemu test-raced test-long test-all-raced test-firecracker bench

# What is made from the command tree and the routes. Tests check that it is up to date.
generate:
	go test ./cmd/sbx -update

build:
	go build -o bin/sbx ./cmd/sbx

build-raced:
	CGO_ENABLED=1 go build -race $(RACED)

# The other systems of .goreleaser.yaml. Compiling the libraries for them takes minutes, which test-long spends.
check-foreign:
	go run ./internal/testkit/crosscheck ./cmd/sbx darwin/arm64 linux/arm64

# The container image, as an archive. With PUSH=REGISTRY/sbx it also goes to that repository.
VERSION ?= 0.0.0
image: build
	go run ./packaging/image -sbx bin/sbx -version $(VERSION) -o bin/image.tar $(if $(PUSH),-push $(PUSH))

# Fails if a program that imports the released packages could stop compiling.
api:
	go run ./internal/testkit/apicheck internal/testkit/apicheck/released.txt

HELM = $(shell PATH="$(CURDIR)/bin/cluster/bin:$$PATH" command -v helm)
lint-chart:
	$(if $(HELM),$(HELM) lint --strict packaging/helm/sbx --set image.repository=sbx --set metrics.podMonitor=true,@echo 'NOT TESTED: the chart, since helm is not installed')

lint: api lint-chart
	go vet ./... github.com/santhosh-tekuri/jsonschema/v6/...
	golangci-lint run --timeout 15m
	shellcheck -x scripts/* workspace/personal/*.sh templates/packages.sh templates/builtin/desktop/*.sh templates/builtin/code-interpreter-v1/*.sh workspace/internal/warm/start.sh .ci/run packaging/postinst packaging/prerm packaging/image/start.sh
	bin/python/bin/ruff check --no-cache e2e/python templates/builtin/code-interpreter-v1
	bin/python/bin/mypy --strict --cache-dir /dev/null e2e/python
	npm run --silent --prefix e2e/js lint
	bin/python/bin/mypy --strict --cache-dir /dev/null templates/builtin/code-interpreter-v1

test:
	go test -vet=off -timeout 20m $(PLAIN)
	go test -vet=off -timeout 40m -parallel 3 ./e2e
	go test -vet=off -timeout 10m ./e2e/cluster
	$(MAKE) -j2 --output-sync test-qemu test-raced

test-fast:
	go test -vet=off -short $(filter-out $(E2E),$(TESTED))
	@echo 'NOT TESTED: e2e, and every test that needs a guest or its template. `make test` runs them.'

test-qemu:
	SBX_TEST_DRIVER=qemu go test -vet=off -timeout 20m ./e2e -run '^($(ON_QEMU))$$'

# Every test of a cluster, with the long run of faults and the image under runc. SBX_TEST_SEED picks other faults.
test-cluster: image
	SBX_TEST_LONG=1 SBX_TEST_IMAGE=$(CURDIR)/bin/image.tar go test -vet=off -v -count=1 -timeout 1h ./e2e/cluster

# Some tests build sbx, which with cgo would compile gVisor a second time.
test-raced:
	CGO_ENABLED=1 go test -vet=off -race -exec 'env CGO_ENABLED=$(CGO_ENABLED)' $(RACED)

# Everything, with the slow cases, and then without them under the race detector. With that
# in gVisor's kernel, installing a template's packages takes more than ten minutes.
test-long:
	for target in linux/arm64 darwin/arm64 darwin/amd64; do \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} go build -o /dev/null ./cmd/sbx || exit; \
	done
	bin/python-old/bin/pip install -q --disable-pip-version-check -r e2e/python/requirements-agents.txt
	SBX_TEST_LONG=1 go test -timeout 3h $(filter-out sbx/e2e/cluster,$(TESTED))
	$(MAKE) test-cluster
	$(MAKE) test-qemu ON_QEMU='TestALivedInWorkspace|TestComposeServices'
	$(MAKE) test-all-raced

# With the race detector in sbx itself, whose commands would otherwise each wait a second as they exit.
test-all-raced: export CGO_ENABLED = 1
test-all-raced:
	go build -race -o bin/race/sbx ./cmd/sbx
	GORACE=atexit_sleep_ms=0 SBX_TEST_BINARY=$(CURDIR)/bin/race/sbx go test -race -timeout 3h ./...

# The Firecracker in $SBX_FIRECRACKER, and QEMU, on KVM: the host's, or else
# that of an emulated machine. RUN picks tests by name.
RUN ?= ^TestReal|^TestConformance
test-firecracker:
	go run ./pkg/driver/internal/nested -run '$(RUN)' ./pkg/driver/firecracker ./pkg/driver/qemu ./e2e

# BENCH picks benchmarks by name, as in: make bench BENCH=Lifecycle/qemu
BENCH ?= .
bench:
	go test -vet=off -p 1 ./e2e ./e2e/cluster ./cmd/sbx/internal/router ./pkg/driver/firecracker -v -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 3h
