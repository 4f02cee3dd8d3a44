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

LINT_VERSION := v2.15.0
LINT         := bin/golangci-lint-$(LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM         := bin/nfpm-$(NFPM_VERSION)/nfpm

# As for the binary, so that checks and tests reuse what was compiled for it.
STATIC = CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath"

.PHONY: build install dist test lint demo interop interop-full interop-tools kafka-tools mosquitto system-tools guest-tools bench fuzz clean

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
lint: $(LINT)
	$(STATIC) go vet -tags interop ./...
	$(STATIC) $(LINT) run ./...
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
	tar -c --exclude=./.git --exclude=./bin --exclude=./dist --exclude=./outfall-data . | tar -x -C "$$copy" && \
	(cd "$$copy" && $(STATIC) go generate ./...) && \
	{ diff -ru -x .git -x bin -x dist -x outfall-data . "$$copy" || \
	  { echo 'Generated files are stale: run go generate ./...' >&2; exit 1; }; }

$(LINT):
	$(STATIC) GOBIN='$(CURDIR)/$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

demo:
	@$(STATIC) go run ./tests/demo

# The packages that have a file under the tag, and the end-to-end tests again,
# now on the static binary and, in a full run, at length.
INTEROP = ./tests/e2e $(shell grep -rl --include='*_test.go' '^//go:build.*interop' . | xargs -n1 dirname | sort -u)

interop: interop-tools system-tools
	$(STATIC) go test -tags interop -count=1 -p 1 -timeout 30m -v $(INTEROP)

# These run in `make test`, but have a long form too.
interop-full: INTEROP += ./streams ./tests/conformance
interop-full: interop-tools system-tools guest-tools
	OUTFALL_INTEROP=full $(STATIC) go test -tags interop -count=1 -p 1 -timeout 3h -v $(INTEROP)

interop-tools: mosquitto kafka-tools bin/prometheus
	$(call debian,e2fsprogs mount strace)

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
