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

.PHONY: help build dist push generate baseline check test chaos bench demo screenshots clean

help: ## List these commands
	@grep -E '^[a-z]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 12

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

baseline: ## Hold the protos to what they are now, if they break nothing
	$(call tool,buf) breaking --against $(BASELINE)
	$(call tool,buf) build --exclude-source-info --output $(BASELINE)

check: ## Lint everything, and check the protos, the generated code and the modules
	$(call tool,golangci-lint) run ./...
	go vet ./...
	lint=$(call tool,golangci-lint) && cd bench && "$$lint" run ./... && go vet ./... && go mod tidy -diff
	$(call tool,buf) lint
	$(call tool,buf) format --diff --exit-code
	$(call tool,buf) breaking --against $(BASELINE)
	rm -rf .tools/check
	$(call generate_into,.tools/check)
	diff -r gen .tools/check/gen && cmp $(DESCRIPTORS) .tools/check/$(DESCRIPTORS) || { echo 'run make generate'; exit 1; }
	go mod tidy -diff

test: ## Run the unit tests and the end-to-end tests, all with the race detector
	go test -race $$(go list ./... | grep -v /test/e2e)
	go test -race -count=1 -parallel=4 -timeout=60m ./test/e2e

chaos: ## Kill, freeze and cut three replicas and their PostgreSQL for about ten minutes; SEED=7 repeats the faults
	go test -race -count=1 -timeout=60m -v ./test/e2e -run '^TestChaos$$' -chaos.rounds=20 -chaos.seed=$(or $(SEED),$$RANDOM)

bench: build ## Measure Towline beside its peers, on an idle machine; RUN=tunnel/get picks some
	cd bench && for part in server agent; do CGO_ENABLED=0 go build -trimpath -o ../bin/konnectivity-$$part sigs.k8s.io/apiserver-network-proxy/cmd/$$part; done
	cd bench && CGO_ENABLED=0 go build -trimpath -o ../bin/bench .
	bin/bench -bin bin -run '$(RUN)'

demo: build ## Run a hub and three members on loopback, until Ctrl-C
	CGO_ENABLED=0 go build -trimpath -o bin/demo ./test/demo
	@exec bin/demo

screenshots: build ## Put a picture of each page of the dashboard in bin/screenshots; CLUSTERS=12 sizes the fleet
	CGO_ENABLED=0 go run -trimpath ./test/screenshots -clusters $(or $(CLUSTERS),1200)

clean: ## Delete bin/, dist/ and the installed tools
	rm -rf bin dist .tools
