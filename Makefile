VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# A node takes a clock that is before this day for wrong.
BUILT    ?= $(shell date -u -d "@$${SOURCE_DATE_EPOCH:-$$(date +%s)}" +%F)
BINARY   := bin/outfall
DIST     := dist
PREFIX   ?= /usr/local
FUZZTIME ?= 30s
# Build tags, such as slim; docs/operations.md lists them.
TAGS     ?=
# Flags for the benchmark; `make bench BENCH=-h` lists them.
BENCH    ?=
# How long `make soak` runs, and what chooses its faults.
SOAK     ?= 30m
SEED     ?= $(or $(OUTFALL_SEED),1)

LINT_VERSION := v2.15.0
LINT         := bin/golangci-lint-$(LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM         := bin/nfpm-$(NFPM_VERSION)/nfpm
VULN_VERSION := v1.10.0
VULN         := bin/govulncheck-$(VULN_VERSION)/govulncheck
# The Go vulnerability database at one date, so that a commit passes or fails
# the same on any day. `make vulncheck VULNDB=https://vuln.go.dev` asks today's.
VULNDB_VERSION := v0.0.0-20261105234957-e22db6528018
VULNDB_DIR     := bin/vulndb-$(VULNDB_VERSION)
VULNDB         ?= file://$(CURDIR)/$(VULNDB_DIR)

# As for the binary, so that checks and tests reuse what was compiled for it.
STATIC = CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath"

.PHONY: build install dist test lint vulncheck vulncheck-modules demo soak interop interop-full interop-tools kafka-tools mosquitto system-tools guest-tools bench fuzz clean

build:
	CGO_ENABLED=0 go build -trimpath -tags '$(TAGS)' -ldflags '-s -w -X main.version=$(VERSION) -X main.built=$(BUILT)' -o '$(BINARY)' ./cmd/outfall

# sudo often has no go on its PATH; then this takes what `make build` left.
install: $(if $(shell command -v go),build)
	@tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && \
	configs/packaging/stage.sh '$(BINARY)' "$$tree" && \
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' configs/packaging/install.sh "$$tree"

dist: $(NFPM)
	@configs/packaging/dist.sh '$(VERSION)' '$(DIST)' $(NFPM)

$(NFPM):
	CGO_ENABLED=0 GOBIN='$(CURDIR)/$(@D)' go install -trimpath github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# Many tests mostly wait, so more packages run at once than there are cores.
test:
	GORACE=atexit_sleep_ms=0 go test -race -p 4 ./tests/conformance ./tests/e2e ./streams ./...

# Generators run in a copy, so that a stale file is reported and left alone.
lint: $(LINT) vulncheck-modules
	$(STATIC) go vet -tags interop ./...
	$(STATIC) go vet -C tests/console -tags interop .
	$(STATIC) $(LINT) run ./...
	cd tests/console && $(STATIC) '$(CURDIR)/$(LINT)' run ./...
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
	tar -c --exclude=./.git --exclude=./bin --exclude=./dist --exclude=./outfall-data . | tar -x -C "$$copy" && \
	(cd "$$copy" && $(STATIC) go generate ./...) && \
	{ diff -ru -x .git -x bin -x dist -x outfall-data . "$$copy" || \
	  { echo 'Generated files are stale: run go generate ./...' >&2; exit 1; }; }

$(LINT):
	$(STATIC) GOBIN='$(CURDIR)/$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

SCAN = $(STATIC) $(VULN) -db '$(VULNDB)' ./cmd/outfall

vulncheck: $(VULN) $(VULNDB_DIR)
	$(SCAN)

# Fails for the modules, which a commit chooses. What it finds in the standard
# library of the installed Go it only reports. Status 3 means findings.
vulncheck-modules: $(VULN) $(VULNDB_DIR)
	@found=$$($(SCAN)); status=$$?; \
	if [ $$status = 3 ] && ! echo "$$found" | grep -q '^ *Module:'; then \
	  echo "$$found" | grep '^Your code is affected'; echo 'Build releases with a newer Go; make vulncheck says which.'; \
	else echo "$$found"; exit $$status; fi

$(VULN):
	$(STATIC) GOBIN='$(CURDIR)/$(@D)' go install golang.org/x/vuln/cmd/govulncheck@$(VULN_VERSION)

# The module holds the reports, and the program that indexes them.
$(VULNDB_DIR):
	rm -rf $@.new
	$(STATIC) go run golang.org/x/vulndb/cmd/indexdb@$(VULNDB_VERSION) -out $@.new \
	  -vulns "$$(go env GOMODCACHE)/golang.org/x/vulndb@$(VULNDB_VERSION)/data/osv"
	mv $@.new $@

demo:
	@$(STATIC) go run ./tests/demo

# The packages that have a file under the tag, and the end-to-end tests again,
# now on the static binary and, in a full run, at length.
INTEROP = ./tests/e2e $(shell grep -rl --include='*_test.go' --exclude-dir=console '^//go:build.*interop' . | xargs -n1 dirname | sort -u)
# A module of its own, which keeps the browser's driver out of go.mod.
CONSOLE = go test -C tests/console -tags interop -count=1 -timeout 10m -v .

interop: interop-tools system-tools
	$(STATIC) go test -tags interop -count=1 -p 1 -timeout 30m -v $(INTEROP)
	$(STATIC) $(CONSOLE)

# These run in `make test`, but have a long form too.
interop-full: INTEROP += ./streams ./tests/conformance
interop-full: interop-tools system-tools guest-tools
	OUTFALL_INTEROP=full $(STATIC) go test -tags interop -count=1 -p 1 -timeout 3h -v $(INTEROP)
	OUTFALL_INTEROP=full $(STATIC) $(CONSOLE)
	$(MAKE) soak SOAK=5m

soak: interop-tools
	OUTFALL_SEED='$(SEED)' $(STATIC) go run ./tests/soak -duration '$(SOAK)'

interop-tools: mosquitto kafka-tools bin/prometheus
	$(call debian,curl e2fsprogs iproute2 mount strace)

# Debian's build does not hold its window of unacknowledged messages.
mosquitto: bin/mosquitto-2.0.20/sbin/mosquitto

bin/mosquitto-%/sbin/mosquitto:
	micromamba create -qy -p '$(CURDIR)/bin/mosquitto-$*' -c conda-forge mosquitto=$*

# Installs those Debian packages that are missing. None of them runs a service.
debian = @missing=$$(for p in $(1); do dpkg-query -W -f '$${db:Status-Status}' $$p 2>/dev/null | grep -qx installed || echo $$p; done); \
	[ -z "$$missing" ] || { apt-get update -q && apt-get install -qy --no-install-recommends $$missing; }

kafka-tools: bin/librdkafka
	$(call debian,kcat)

# Debian's librdkafka is too old to log in to the test broker.
bin/librdkafka:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge librdkafka

system-tools: bin/prometheus
	$(call debian,man-db systemd)

guest-tools:
	$(call debian,busybox-static debootstrap kmod libarchive-tools qemu-system-x86 qemu-user rpm)

# Unpacks Debian packages into the target, since installing them would start a server.
unpack = apt-get update -q && rm -rf $@.new && mkdir -p $@.new && cd $@.new && apt-get download $(1) && \
	for deb in *.deb; do dpkg-deb -x $$deb . && rm $$deb || exit; done && cd '$(CURDIR)' && mv $@.new $@

# Some releases have promtool in a package of its own.
bin/prometheus:
	$(call unpack,prometheus $$(apt-cache pkgnames promtool))

# Each file installs what one group of kinds is tested against.
include $(wildcard tests/tools/*.mk)

bench:
	@$(STATIC) go run ./tests/bench $(if $(CORPUS),-corpus '$(CORPUS)') $(BENCH)

# go test fuzzes one target at a time.
fuzz:
	@set -e; for package in $$(go list ./...); do \
	  listed=$$(go test -list '^Fuzz' $$package) || { echo "$$listed" >&2; exit 1; }; \
	  for target in $$(echo "$$listed" | grep '^Fuzz'); do \
	    echo "$$package $$target"; \
	    go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
	  done; \
	done

clean:
	rm -rf bin dist
