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
    - lll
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
        # The hub's packages from the bottom up, after plan, ca, vault, wire and budget. A package may import only those below it:
        # each rule refuses one package to all that come before it. Tests are free, since they run a whole hub.
        order-store:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/store, desc: it is above this package}]
        order-txn:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/txn, desc: it is above this package}]
        order-audit:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/audit, desc: it is above this package}]
        order-request:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/request, desc: it is above this package}]
        order-agents:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/agents, desc: it is above this package}]
        order-access:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/access, desc: it is above this package}]
        order-signin:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/signin, desc: it is above this package}]
        order-content:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/content, desc: it is above this package}]
        order-delivery:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/delivery, desc: it is above this package}]
        order-rollouts:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/rollouts, desc: it is above this package}]
        order-freezes:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/freezes, desc: it is above this package}]
        order-distributions:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/distributions, desc: it is above this package}]
        order-clusters:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/clusters, desc: it is above this package}]
        order-sets:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/sets, desc: it is above this package}]
        order-enrollment:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/enrollment, desc: it is above this package}]
        order-recovery:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/recovery, desc: it is above this package}]
        order-syncs:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/syncs, desc: it is above this package}]
        order-images:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/images, desc: it is above this package}]
        order-notify:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/notify, desc: it is above this package}]
        order-replica:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/replica, desc: it is above this package}]
        order-auth:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/auth, desc: it is above this package}]
        order-datadir:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica,auth}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/datadir, desc: it is above this package}]
        order-links:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica,auth,datadir}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/links, desc: it is above this package}]
        order-proxy:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica,auth,datadir,links}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/proxy, desc: it is above this package}]
        order-web:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica,auth,datadir,links,proxy}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/web, desc: it is above this package}]
        order-api:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica,auth,datadir,links,proxy,web}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/api, desc: it is above this package}]
        order-server:
          files: ["**/internal/hub/{plan,ca,vault,wire,budget,store,txn,audit,request,agents,access,signin,content,delivery,rollouts,freezes,distributions,clusters,sets,enrollment,recovery,syncs,images,notify,replica,auth,datadir,links,proxy,web,api}/*.go", "!$test"]
          deny: [{pkg: github.com/towline-io/towline/internal/hub/server, desc: it is above this package}]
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
        helm:
          files: ["$all", "!**/pkg/source/**", "!**/test/**"]
          deny:
            - {pkg: helm.sh, desc: only pkg/source renders charts}
        client:
          files: ["**/pkg/client/**", "!$test"]
          deny:
            - {pkg: github.com/towline-io/towline/pkg/source, desc: it would bring Helm and Kustomize to every user of the SDK}
        applier:
          files: ["**/internal/agent/apply/**", "!$test"]
          deny:
            - {pkg: k8s.io/client-go, desc: package kube makes all of the applier's calls to the cluster}
        sql:
          files: ["$all", "!**/internal/hub/store/**"]
          deny:
            - {pkg: database/sql, desc: all SQL is in the store}
        pure:
          files: ["**/internal/{hub/plan,revision,manifest,agent/decide,agent/drift,agent/health,agent/pullplan}/**", "!$test"]
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: net, desc: this package does no I/O}
            - {pkg: context, desc: this package does no I/O}
            - {pkg: k8s.io/client-go, desc: this package does no I/O}
            - {pkg: github.com/towline-io/towline/internal/hub/store, desc: this package does no I/O}
            - {pkg: github.com/towline-io/towline/internal/agent/kube, desc: this package does no I/O}
            - {pkg: github.com/towline-io/towline/internal/agent/state, desc: this package does no I/O}
        sdk:
          files: ["**/pkg/**", "**/internal/cli/**"]
          deny:
            - {pkg: github.com/towline-io/towline/internal/hub, desc: the SDK and the CLI have only the public API}
            - {pkg: github.com/towline-io/towline/internal/agent, desc: the SDK and the CLI have only the public API}
    forbidigo:
      forbid:
        - {pattern: ^time\.(Now|Since|Until)$, msg: a pure package is given the time}
        - {pattern: ^time\.Sleep$, msg: wait on a condition}
    gocritic:
      enabled-checks: [ruleguard]
      settings:
        ruleguard: {rules: "${config-path}/test/lint/rules.go", failOn: all}
    lll: {line-length: 140}
    gosec:
      excludes:
        - G115 # Conversions here are of counts that have a limit.
        - G304 # Reading the files that a user names is what these programs do.
        - G703 # The same.
  exclusions:
    generated: strict
    rules:
      - {linters: [forbidigo], text: given the time, path-except: internal/(hub/plan|revision|manifest|agent/(decide|drift|health|pullplan))/}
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
