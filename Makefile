SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/towline-io/towline/internal/version.stamped=$(VERSION)

# The protos as they were last released, which they may not break.
BASELINE := proto/baseline.binpb

# Each tool is pinned in test/tools/catalog.go, and installed under .tools when it is first needed.
tool = "$$(go run ./test/tools/which $(1))"
DESCRIPTORS := internal/hub/api/descriptors.binpb

# The linter's cache holds absolute paths, so a cache that two checkouts shared would give one of
# them findings at the other's paths, which no exclusion matches.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

# generate_into writes all that is generated from the protos below a folder.
define generate_into
	$(call tool,buf) generate --output $(1)
	mkdir -p $(1)/$(dir $(DESCRIPTORS))
	$(call tool,buf) build --as-file-descriptor-set --exclude-imports --exclude-path proto/towline/peer,proto/towline/state,proto/towline/store --output $(1)/$(DESCRIPTORS)
endef

# PLATFORMS=linux/amd64 builds a release for only some.
release = CGO_ENABLED=0 go run -trimpath ./deploy/release -version '$(VERSION)' $(if $(PLATFORMS),-platforms '$(PLATFORMS)')

# The packages that have the rules. The quick tests must cover this percentage of the statements of each.
RULES := $(addprefix ./internal/hub/,access signin signin/oidc enrollment clusters content distributions sets delivery rollouts freezes images notify recovery syncs txn audit agents request budget) \
	$(addprefix ./internal/agent/,decide drift health pullplan)
COVERAGE := 80

# The race detector would make all tests of these take too long, so it gets those of -short, and all run without it.
# Each of the two runs uses about one CPU, so they go side by side.
ROLLOUTS := internal/hub/rollouts
SETS := internal/hub/sets
# All seeds of this property test are left to test-long.
FLEET_MODEL := TestRandomFleets

# tested_but lists the packages that have tests, but for those whose paths end as a pattern says.
tested_but = $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -vE '/($(1))$$')

# run_tests is `go test`, which keeps its results under a name. summarize says what some of those runs skipped, and why.
RESULTS := bin/results
run_tests = $(call tool,gotestsum) --format-hide-empty-pkg --hide-summary=skipped --jsonfile $(RESULTS)/$(1).json -- -count=1
summarize = $(call tool,gotestsum) --format=none --raw-command -- cat $(foreach name,$(1),$(RESULTS)/$(name).json)

empty :=
space := $(empty) $(empty)
comma := ,

.PHONY: help build dist push generate baseline check test-quick test test-long test-node chaos bench demo screenshots clean

help: ## List these commands
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 12

build: ## Build towline-hub, towline-agent and towline into bin/
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/towline-hub ./cmd/hub
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/towline-agent ./cmd/agent
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/towline ./cmd/towline

dist: ## Build archives, image tarballs and their checksums into dist/
	rm -rf dist
	$(release) dist

push: ## Push the images for amd64 and arm64 to REGISTRY=registry.example.com/team
	$(release) push '$(or $(REGISTRY),$(error name the registry, as in: make push REGISTRY=registry.example.com/team))'

generate: ## Generate Go code and descriptors from the protos, and the command's reference
	$(call generate_into,.)
	go test ./internal/cli -run TestTheReferenceIsCurrent -update

baseline: ## Record the protos, the SDK, commands, metrics and chart values as released, if they break nothing
	$(call tool,buf) breaking --against $(BASELINE)
	go run ./test/compat
	$(call tool,buf) build --exclude-source-info --output $(BASELINE)
	go run ./test/compat -write

check: ## Lint everything, and check the generated code, the modules, and that nothing released has gone
	$(call tool,golangci-lint) run ./...
	go vet ./...
	lint=$(call tool,golangci-lint) && cd bench && "$$lint" run ./... && go vet ./... && go mod tidy -diff
	$(call tool,buf) lint
	$(call tool,buf) format --diff --exit-code
	$(call tool,buf) breaking --against $(BASELINE)
	go run ./test/compat
	rm -rf .tools/check
	$(call generate_into,.tools/check)
	diff -r gen .tools/check/gen && cmp $(DESCRIPTORS) .tools/check/$(DESCRIPTORS) || { echo 'run make generate'; exit 1; }
	go mod tidy -diff

test-quick: ## Test the rules and check their coverage, with nothing but Go
	@mkdir -p $(RESULTS)
	go test -short -coverpkg=$(subst $(space),$(comma),$(RULES)) -coverprofile=$(RESULTS)/quick.cover $(call tested_but,test/e2e|test/node) \
		| sed 's/\tcoverage: .*//'
	@go run ./test/coverage -profile $(RESULTS)/quick.cover -min $(COVERAGE) $(RULES)

test: test-quick ## Also run every package's tests and one real case of everything, with the race detector
	$(call run_tests,packages) -race -timeout=30m $(call tested_but,test/e2e|test/node|$(ROLLOUTS)|$(SETS))
	$(call run_tests,rollouts-race) -race -short ./$(ROLLOUTS) ./$(SETS) & race=$$!; \
		$(call run_tests,rollouts) -timeout=30m -skip $(FLEET_MODEL) ./$(ROLLOUTS) ./$(SETS); wait $$race
	$(call run_tests,e2e) -race -parallel=4 -timeout=60m ./test/e2e
	@$(call summarize,packages rollouts e2e)

test-long: ## Run what make test leaves out: matrices, long runs, and each release against this checkout
	$(call run_tests,long) -race -parallel=4 -timeout=60m ./test/e2e -long
	$(call run_tests,fleets) -timeout=30m -run $(FLEET_MODEL) ./$(ROLLOUTS)
	@$(call summarize,long fleets)

test-node: ## Run pods on a real kubelet; it needs root, and RUN=Rollback picks some tests
	CGO_ENABLED=0 go test -trimpath -count=1 -parallel=8 -timeout=30m -v ./test/node -run '$(RUN)' -node

chaos: ## Kill, stall and cut three replicas and their PostgreSQL for about ten minutes; SEED=7 repeats the faults
	go test -race -count=1 -timeout=60m -v ./test/e2e -long -run '^TestChaos$$' -chaos.rounds=20 -chaos.seed=$(or $(SEED),$$RANDOM)

bench: build ## Measure Towline beside its peers, on an idle machine; RUN=tunnel/get picks some
	cd bench && for part in server agent; do CGO_ENABLED=0 go build -trimpath -o ../bin/konnectivity-$$part sigs.k8s.io/apiserver-network-proxy/cmd/$$part; done
	cd bench && CGO_ENABLED=0 go build -trimpath -o ../bin/bench .
	bin/bench -bin bin -run '$(RUN)'

demo: build ## Run a hub and three clusters on loopback, until Ctrl-C
	CGO_ENABLED=0 go build -trimpath -o bin/demo ./test/demo
	@exec bin/demo

screenshots: build ## Put a picture of each page of the dashboard in bin/screenshots; CLUSTERS=12 sizes the fleet
	CGO_ENABLED=0 go run -trimpath ./test/screenshots -clusters $(or $(CLUSTERS),1200)

clean: ## Delete bin/, dist/ and the installed tools
	rm -rf bin dist .tools
