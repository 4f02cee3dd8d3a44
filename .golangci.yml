version: "2"

run:
  build-tags: [interop]
  allow-serial-runners: true
  relative-path-mode: gomod

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/outfall/outfall]

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  exclusions:
    # Unchecked Close and prints, which have nobody to report to.
    presets: [std-error-handling]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
      check: [switch]
    gocognit:
      min-complexity: 35
    misspell:
      ignore-rules: [mosquitto]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        # Methods that satisfy an interface are documented there.
        - name: exported
          arguments: [disable-checks-on-methods]
    # The layers of docs/architecture.md, top to bottom. A rule denies the whole
    # module and then allows what lies below its layer.
    depguard:
      rules:
        product:
          list-mode: lax
          files: ["!$test", "!${base-path}/tests/**"]
          deny:
            - { pkg: github.com/outfall/outfall/tests, desc: "the product never imports its tests" }
        prometheus:
          list-mode: lax
          files: ["!${base-path}/core/metrics/**", "!${base-path}/core/admin/**"]
          deny:
            - { pkg: github.com/prometheus/client_golang, desc: "only core/metrics and core/admin know Prometheus; expose Stats() instead" }
        core:
          list-mode: lax
          files: ["${base-path}/core/*.go", "!$test"]
          deny: &upward
            - { pkg: github.com/outfall/outfall, desc: "imports point down the layer table, and kinds never import each other" }
          allow:
            - github.com/outfall/outfall/core/
            - github.com/outfall/outfall/registry
            - github.com/outfall/outfall/connectors$
            - github.com/outfall/outfall/connectors/conf
            - github.com/outfall/outfall/connectors/natsconn
            - github.com/outfall/outfall/streams
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        admin-and-metrics:
          list-mode: lax
          files: ["${base-path}/core/admin/**", "${base-path}/core/metrics/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/connectors/codec/field
            - github.com/outfall/outfall/core/console
            - github.com/outfall/outfall/core/metrics
            - github.com/outfall/outfall/core/status
            - github.com/outfall/outfall/core/deliver
            - github.com/outfall/outfall/registry
            - github.com/outfall/outfall/connectors$
            - github.com/outfall/outfall/connectors/conf
            - github.com/outfall/outfall/streams
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        # Every other package in core, also one that is added later.
        under-core:
          list-mode: lax
          files: ["${base-path}/core/*/**", "!${base-path}/core/admin/**", "!${base-path}/core/metrics/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/core/deliver # the consumer loop, on which tasks run
            - github.com/outfall/outfall/core/sockets
            - github.com/outfall/outfall/core/uplink
            - github.com/outfall/outfall/core/status
            - github.com/outfall/outfall/registry
            - github.com/outfall/outfall/connectors$
            - github.com/outfall/outfall/connectors/conf
            - github.com/outfall/outfall/connectors/natsconn
            - github.com/outfall/outfall/streams
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        registry:
          list-mode: lax
          files: ["${base-path}/registry/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/registry/
            - github.com/outfall/outfall/connectors$
            - github.com/outfall/outfall/connectors/conf
            - github.com/outfall/outfall/connectors/natsconn
            - github.com/outfall/outfall/streams
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        # Kinds and their contracts share one list, which names no kind.
        connectors:
          list-mode: lax
          files: ["${base-path}/connectors/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/connectors$
            - github.com/outfall/outfall/connectors/codec
            - github.com/outfall/outfall/connectors/conf
            - github.com/outfall/outfall/connectors/natsconn
            - github.com/outfall/outfall/connectors/internal/
            - github.com/outfall/outfall/streams/event
            - github.com/outfall/outfall/policy
        streams:
          list-mode: lax
          files: ["${base-path}/streams/**", "!${base-path}/streams/event/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/streams/event
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        event:
          list-mode: lax
          files: ["${base-path}/streams/event/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        wal:
          list-mode: lax
          files: ["${base-path}/wal/**", "!$test"]
          deny: *upward
          allow:
            - github.com/outfall/outfall/wal
            - github.com/outfall/outfall/policy
        # A new folder at the top imports nothing of the module until it has a rule.
        policy-and-the-rest:
          list-mode: lax
          files: ["!${base-path}/{cmd,core,registry,connectors,streams,wal,tests}/**", "!$test"]
          deny: *upward

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
