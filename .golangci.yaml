version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - gosec
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        hub:
          files: ["**/internal/hub/**", "**/cmd/hub/**"]
          deny:
            - {pkg: github.com/towline-io/towline/internal/agent, desc: the hub and the agent share only the protocol}
            - {pkg: k8s.io/client-go, desc: the hub never calls a member}
            - {pkg: github.com/towline-io/towline/pkg, desc: the SDK would bring client-go along}
        agent:
          files: ["**/internal/agent/**", "**/cmd/agent/**"]
          deny:
            - {pkg: github.com/towline-io/towline/internal/hub, desc: the hub and the agent share only the protocol}
            - {pkg: github.com/towline-io/towline/pkg, desc: the agent is no user of the API and reads no sources}
            - {pkg: modernc.org/sqlite, desc: the agent keeps its state in the member}
            - {pkg: github.com/jackc/pgx, desc: the agent keeps its state in the member}
            - {pkg: helm.sh, desc: the agent gets plain objects}
            - {pkg: sigs.k8s.io/kustomize, desc: the agent gets plain objects}
            - {pkg: k8s.io/kubectl, desc: too heavy for the agent}
            - {pkg: sigs.k8s.io/controller-runtime, desc: too heavy for the agent}
        sql:
          files: ["$all", "!**/internal/hub/store/**"]
          deny:
            - {pkg: database/sql, desc: all SQL is in the store}
        pure:
          files: ["**/internal/hub/plan/**", "**/internal/revision/**", "**/internal/manifest/**", "!$test"]
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: net, desc: this package does no I/O}
            - {pkg: context, desc: this package does no I/O}
            - {pkg: github.com/towline-io/towline/internal/hub/store, desc: this package does no I/O}
        sdk:
          files: ["**/pkg/**", "**/internal/cli/**"]
          deny:
            - {pkg: github.com/towline-io/towline/internal/hub, desc: the SDK and the CLI have only the public API}
            - {pkg: github.com/towline-io/towline/internal/agent, desc: the SDK and the CLI have only the public API}
    forbidigo:
      forbid:
        - {pattern: ^time\.(Now|Since|Until)$, msg: a pure package is given the time}
        - {pattern: ^time\.Sleep$, msg: wait on a condition}
    gosec:
      excludes:
        - G115 # Conversions here are of counts that have a limit.
        - G304 # Reading the files that a user names is what these programs do.
        - G703 # The same.
  exclusions:
    generated: strict
    rules:
      - {linters: [forbidigo], text: given the time, path-except: internal/(hub/plan|revision|manifest)/}
      - {linters: [gosec], text: G101, path: _test\.go} # Tests of secrets make some up.
      # Tests and the test bed run programs, and draw random numbers that are no secret.
      - {linters: [gosec], text: "G(204|302|404|702)", path: (^test/|^bench/|_test\.go)}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/towline-io/towline]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
