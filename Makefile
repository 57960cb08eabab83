# Each target is one step of .ci/run, and only test-nodes needs root. `make help` lists them.
# The programs of upstream Kubernetes and golangci-lint come from conda-forge on first use, with micromamba.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.PHONY: help build test lint api test-race test-etcd test-clients test-nodes conformance

cache := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/setpoint-ci
golangci_version := 2.12.2
golangci := $(cache)/golangci-lint-$(golangci_version)/bin/golangci-lint
upstream = $(shell conformance/upstream-programs)
# These long searches run one step at a time, so the race detector and etcd add nothing to what `make test` finds.
searches := ADamagedStore|AFolderWithADamaged|AWriteThatChangesNothing|NoChangeOfABuiltIn|AHugeQuantity|WorkThatCannot
modules := . tools conformance/clients bench/etcd e2e/browser

help: ## List the targets.
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

build: ## Build ./setpoint.
	go build ./cmd/setpoint

test: ## Run the tests that need only Go.
	go test ./...

lint: $(golangci) ## Check formatting, go.mod and generated files, and run go vet and golangci-lint.
	unformatted=$$(gofmt -l .); [[ -z $$unformatted ]] || { echo "not formatted: $$unformatted"; exit 1; }
	for module in $(modules); do go -C $$module mod tidy -diff; done
	go generate ./...
	git diff --exit-code -- '*zz_generated*'
	go vet ./...
	$(golangci) run --timeout 30m
	cd e2e/browser && $(golangci) run --timeout 30m

$(golangci):
	micromamba create --yes --quiet --prefix $(dir $(@D)) --channel conda-forge golangci-lint=$(golangci_version)

api: ## Compare the public packages with the last release.
	tools/api/check

# All timers of a synctest bubble share one context of the race detector in Go 1.26, which crashes if two threads fire
# timers at once. So each package gets one thread. The detector goes by the order of events, and finds races all the same.
test-race: ## Run the packages that have goroutines under the race detector, with their tests on etcd 3.4.
	SETPOINT_TEST_ETCD=$(upstream)/etcd go test -race -cpu 1 -skip '$(searches)' ./control ./setpointtest/crtest ./test/... \
	  ./internal/{engine/...,storage/...,scheduler,node/cri/...,diagnose/ui,app/cluster} \
	  ./internal/apiserver{,/admission,/extension,/overload,/tracerecorder}

test-etcd: ## Run the store on a current etcd, and real replicas on that and on 3.4.
	go -C bench/etcd build -o $(cache)/etcd-current go.etcd.io/etcd/server/v3
	SETPOINT_TEST_ETCD=$(cache)/etcd-current go test -count=1 -skip '$(searches)' \
	  ./internal/{storage/etcd,storage/store,app/cluster}
	for etcd in $(upstream)/etcd $(cache)/etcd-current; do SETPOINT_TEST_ETCD=$$etcd go test -count=1 ./e2e -run Replica; done

test-clients: ## Drive the binary with a stock kubectl, and the web UI with Chromium, which must be installed.
	SETPOINT_E2E_KUBECTL=$(upstream)/kubectl go test -count=1 ./e2e -run 'TestScripts/(walkthrough|apply|delete|crd|kubectl|manifests)'
	go -C e2e/browser test -count=1 .

test-nodes: ## Run real containers in Linux namespaces. It needs root, and the packages that .ci/run installs.
	SETPOINT_TEST_NODES=$(upstream) go test -count=1 -parallel 6 ./e2e -run TestNode

conformance: ## Compare Setpoint with upstream Kubernetes.
	conformance/run
