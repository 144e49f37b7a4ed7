# The targets that write what is shipped. The Makefile includes this file.

.PHONY: apidiff dist image kustomize upstream-patch

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist

# The last release. What was written against it has to keep working.
RELEASED ?= 0add8f2

apidiff: ## Fail if an exported name under pkg/ has changed incompatibly since RELEASED.
	@tests/apidiff.sh $(RELEASED)

# The controller is built for Linux only.
dist: ## Write archives of the binaries for PLATFORMS, and their checksums, into dist/.
	@mkdir -p $(DIST) && rm -f $(DIST)/multiroute_*.tar.gz
	@for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; dir=$(DIST)/$${os}_$$arch; \
		if [[ $$os == linux ]]; then commands=./cmd/...; else commands=./cmd/kubectl-podroutes; fi; \
		echo "Building $$dir"; \
		GOOS=$$os GOARCH=$$arch go build -ldflags '$(LDFLAGS)' -o $$dir/ $$commands; \
		cp LICENSE $$dir/; \
		tar -czf $(DIST)/multiroute_$(VERSION)_$${os}_$$arch.tar.gz -C $$dir $$(ls $$dir); \
	done
	@cd $(DIST) && shasum -a 256 multiroute_*.tar.gz | tee SHA256SUMS

IMAGE ?= localhost/multiroute:$(VERSION)
BASE ?= scratch
ARCHES ?= amd64 arm64
CA_BUNDLE ?= $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem))
BUILDAH ?= buildah

image: ## Build IMAGE for ARCHES on BASE, with buildah.
	@$(MAKE) --no-print-directory dist PLATFORMS='$(ARCHES:%=linux/%)'
	install -m 644 $(CA_BUNDLE) $(DIST)/ca-certificates.crt
	@$(BUILDAH) manifest rm $(IMAGE) >/dev/null 2>&1 || true
	for arch in $(ARCHES); do \
		$(BUILDAH) build --platform linux/$$arch --build-arg BASE=$(BASE) --manifest $(IMAGE) -f manifests/image/Containerfile $(DIST); \
	done

kustomize: ## Render the kustomize base from the chart.
	"$$(tests/tool.sh helm)/helm" template multiroute manifests/chart -f manifests/kustomize/values.yaml > manifests/kustomize/rendered.yaml

upstream-patch: ## Write dist/upstream.patch for the checkout of cloud-provider-aws at UPSTREAM.
	@mkdir -p $(DIST)
	@manifests/upstream/patch.sh $(UPSTREAM) > $(DIST)/upstream.patch
	@echo "Wrote $(DIST)/upstream.patch; apply it in the checkout with git apply."
