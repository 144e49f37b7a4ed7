VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
MODULE := github.com/multiroute-ccm/multiroute
# The labels of kubernetes_build_info. Upstream's version comes first, because common alerts compare the minor versions of a cluster's components.
UPSTREAM := $(shell awk '$$1 == "k8s.io/cloud-provider-aws" { print $$2 }' go.mod)
BUILD_INFO := gitVersion=$(UPSTREAM)+multiroute.$(subst +,.,$(VERSION)) gitMajor=1 gitMinor=$(word 2,$(subst ., ,$(UPSTREAM))) \
	$(shell git log -1 --format='gitCommit=%H buildDate=%cI' 2>/dev/null)
LDFLAGS := -s -w -X $(MODULE)/pkg/internal/version.release=$(VERSION) $(addprefix -X k8s.io/component-base/version.,$(BUILD_INFO))

# One set of build flags for everything, so that the build cache is shared.
export CGO_ENABLED := 0
# Nothing that is started from here can reach AWS.
include tests/harness/aws.env
export $(shell sed -n 's/^\(AWS_[A-Z0-9_]*\)=.*/\1/p' tests/harness/aws.env)

# go build is silent for minutes on a cold cache. This counts the packages as they compile.
progress = 2>&1 | awk '/^[a-z0-9][^ :]*$$/ { if (++n % 100 == 0) { print "  compiled " n " packages"; fflush() }; next } { print }'
SHELL := bash
.SHELLFLAGS := -o pipefail -ec

.PHONY: help build standard-main upstream demo test test-unit test-e2e test-moto test-contract test-ship soak fuzz bench lint vulncheck clean

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build both binaries into bin/.
	@echo "Building bin/ (the first time, about 1,500 packages and 7 to 9 minutes on 2 cores)"
	@go build -v -ldflags '$(LDFLAGS)' -o bin/ ./cmd/... $(progress)

standard-main: ## Build the example for forks, a standard main with our provider, into bin/.
	@go build -ldflags '$(LDFLAGS)' -o bin/standard-main ./examples/standard-main

upstream: # Upstream's own command, from the module that we depend on.
	@go build -ldflags '-s -w' -o bin/upstream/ k8s.io/cloud-provider-aws/cmd/aws-cloud-controller-manager

demo: build ## Route a simulated three-zone VPC. KEEP=1 leaves it running.
	@echo "Building the demo"
	@go build -v -o bin/tests/ ./tests/demo $(progress)
	@exec bin/tests/demo $(if $(filter-out 0,$(KEEP)),-keep)

test: test-unit test-e2e ## Run the unit and end-to-end tests.

# The histories have no goroutines to race, and the race detector would make them ten times slower.
test-unit: ## Run the tests that need no control plane.
	CGO_ENABLED=1 go test -race $$(go list ./pkg/... | grep -v /history$$)
	go test ./pkg/controller/internal/history ./tests/ec2sim ./tests/manual

test-e2e: ## Run the built binaries against a real kube-apiserver.
	go test -count=1 -parallel 6 -timeout 40m ./tests/e2e

test-moto: ## Run the main scenario and the Terraform example against moto.
	go test -count=1 -timeout 20m ./tests/moto

test-contract: ## Check what is assumed of EC2 against the simulator and moto.
	go test -count=1 -timeout 20m ./tests/contract

test-ship: ## Prove the image, chart, policies, alerts, archives and upstream patch with the real tools.
	go test -count=1 -parallel 4 -timeout 60m ./tests/ship

soak: ## Play CHECKS histories (100,000) against the loop, from a new SEED.
	go test -count=1 -timeout 0 ./pkg/controller/internal/history -run TestHistories -histories $(or $(CHECKS),100000) -seed $(or $(SEED),$$RANDOM$$RANDOM$$RANDOM)

fuzz: ## Fuzz the reading of the cloud config.
	go test ./pkg/config -run '^$$' -fuzz FuzzRead -fuzztime $(or $(FUZZTIME),1m)

# Each binary is replaced by a copy, as an image would hold it. Fresh from the linker, the same binary shows up to 12 MiB more resident memory.
bench: build standard-main upstream ## Measure the binary beside upstream's; ONLY is a pattern for the rows. Linux only.
	@for binary in bin/aws-cloud-controller-manager bin/standard-main bin/upstream/*; do cp $$binary bin/copy && mv bin/copy $$binary; done
	@go build -o bin/tests/ ./tests/bench
	@exec bin/tests/bench $(if $(ONLY),-only '$(ONLY)')

lint: ## Run gofmt, go vet and golangci-lint.
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "not formatted: $$unformatted"; exit 1; }
	go vet ./...
	"$$(tests/tool.sh golangci-lint)/golangci-lint" run ./...

# It reads Go's vulnerability database over the internet, so .ci/run leaves it out.
vulncheck: ## Look for known vulnerabilities in the code that the binaries can call.
	"$$(tests/tool.sh govulncheck)/govulncheck" $(VULNCHECK_FLAGS) ./cmd/...

clean: ## Remove what was built.
	rm -rf bin dist

include manifests/release.mk
include tests/cluster/cluster.mk
