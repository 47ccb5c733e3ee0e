# Run `make help` for the targets. GO names the go command, BUILD_CACHE the folder of the build cache,
# and IMAGE_ARCHIVE a default image that was built elsewhere.

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DEFAULT_GOAL := help
.PHONY: help setup image build run test lint unit e2e test-race stress bench packages service-image install uninstall test-builds test-vm test-k8s clean
# Set-up steps share the system's package manager, and only the recipe of test knows what may overlap.
.NOTPARALLEL:

# git distrusts a checkout of another owner, as under sudo; whoever runs this Makefile trusts it already.
VERSION ?= $(shell git -c safe.directory='$(CURDIR)' describe --tags --always --dirty 2>/dev/null || echo dev)

go = $(or $(shell GO='$(GO)' packaging/find-go.sh),$(error Go is needed))
UNITS = $(shell GOFLAGS=-buildvcs=false GOTOOLCHAIN=auto $(go) list -e ./... | grep -Ev '/e2e(/|$$)')
# TIMEOUT ends an end-to-end run or a benchmark that hangs. It is no check of speed: each wait in a test has a bound
# of its own, and a virtual machine whose host is busy can take twice the usual time.
TIMEOUT = 70m
# together runs two quoted commands at once, and fails if either does.
together = printf '%s\n' $(1) | xargs -P2 -L1 env
MAKEFLAGS += --no-print-directory
export GOTOOLCHAIN := auto
export GOSUMDB := $(shell GO='$(GO)' GOSUMDB='$(GOSUMDB)' packaging/find-go.sh sumdb 2>/dev/null)
export GOFLAGS += -buildvcs=false

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

setup: ## Build containerd, gVisor, the CNI plugins and the image, or find them in the cache (root)
	@packaging/setup.sh

image: ## Build the image anew, with Debian's latest packages (root)
	@packaging/setup.sh fresh-image

build: ## Build the binaries into bin/
	CGO_ENABLED=0 $(go) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' \
		-ldflags './cmd/llm-sandbox-guest=-s -w -E entry' -o bin/ ./cmd/...

run: setup build ## Serve on 127.0.0.1:8900, in the foreground (root)
	exec bin/llm-sandbox serve --dev

# No load upsets the linters, or the daemon's unit tests, whose clock is fake. So they run beside the
# first end-to-end tests, which run one at a time and leave a core idle.
test: setup build ## Run the linters and every test (root)
	@packaging/test-tools.sh unit
	@packaging/test-tools.sh e2e
	@$(MAKE) unit UNITS="$(filter-out %/daemon,$(UNITS))"
	@$(call together,'nice $(MAKE) --keep-going unit lint UNITS=./daemon' '$(MAKE) -o setup -o build e2e')

lint: ## Run golangci-lint, shellcheck, ruff, mypy and helm lint
	@packaging/lint.sh

unit: ## Run the unit tests with the race detector; RUN=pattern picks some
	@packaging/test-tools.sh unit
	CGO_ENABLED=1 $(go) test -race -timeout 25m $(if $(RUN),-run '$(value RUN)') $(UNITS) | awk -f e2e/failures.awk

e2e: setup build ## Run the end-to-end tests on real gVisor; RUN=pattern picks some (root)
	@packaging/test-tools.sh e2e
	CI=true $(go) test -count=1 -timeout $(TIMEOUT) -parallel $$(($$(nproc) + 1)) $(if $(RUN),-run '$(value RUN)') ./e2e/... | awk -f e2e/failures.awk

test-race: setup build ## Run the end-to-end tests against a daemon with the race detector; RUN=pattern picks some (root)
	@packaging/test-tools.sh unit
	@packaging/test-tools.sh e2e
	CGO_ENABLED=1 $(go) build -race -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/llm-sandbox
	CI=true $(go) test -count=1 -timeout $(TIMEOUT) $(if $(RUN),-run '$(value RUN)') ./e2e | awk -f e2e/failures.awk

stress: setup build ## Kill things under load and hit every limit; e2e/stress/main_test.go lists the sizes (root)
	@packaging/test-tools.sh e2e
	CI=true $(go) test -C e2e/stress -tags stress -v -count=1 -timeout 90m $(if $(RUN),-run '$(value RUN)')

bench: setup build ## Measure speed and memory beside a baseline, on an idle machine; RUN=pattern picks some (root)
	@packaging/test-tools.sh e2e
	CI=true $(go) test -C e2e/bench -tags bench -v -count=1 -timeout $(TIMEOUT) $(if $(RUN),-run '$(value RUN)')

packages: ## Build the .deb and .rpm packages into dist/; ARCHES=amd64 picks one architecture (root)
	@packaging/build-packages.sh dist $(ARCHES)

service-image: ## Build the image for the Helm chart into dist/service-image.tar (root)
	@packaging/build-service-image.sh dist/service-image.tar

install: ## Install and start the service without a package; with DESTDIR, only copy the files (root)
	@packaging/install.sh install

uninstall: ## End every session and remove what `make install` put in place (root)
	@packaging/install.sh uninstall

test-builds: setup build ## Run the manual's examples that build packages and images (root)
	@e2e/builds.sh

test-vm: ## Try the packages under systemd in QEMU; RUN=bare, neighbours or arm64 picks one VM (root)
	@e2e/vm/run.sh $(RUN)

test-k8s: setup build ## Install, upgrade, scale in and uninstall the chart on Kubernetes, with a node in QEMU (root)
	@e2e/k8s/run.sh

clean: ## Remove what was built in the checkout; the cache stays
	rm -rf bin dist .mypy_cache .ruff_cache
