# The targets that write what is shipped. The Makefile includes this file.

.PHONY: dist image release kustomize upstream-pr upstream-pr-scenarios

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist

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

# Where the image and the archives are going to be published. Without a repository,
# the packaged chart asks its user for one.
IMAGE_REPOSITORY ?=
DOWNLOAD_URL ?= https://$(MODULE)/releases/download/$(VERSION)

release: export RELEASE_VERSION = $(VERSION)
release: ## Write all that the tag VERSION would publish into dist/. It publishes nothing.
	@[[ $$RELEASE_VERSION =~ ^v(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$$ ]] || \
		{ echo "usage: make release VERSION=v1.2.3 (or v1.2.3-rc.1); \"$$RELEASE_VERSION\" is not such a version" >&2; exit 2; }
	@rm -f $(DIST)/multiroute_*_image.tar $(DIST)/multiroute_*.spdx.json $(DIST)/aws-cloud-controller-manager-*.tgz
	@$(MAKE) --no-print-directory image
	$(BUILDAH) manifest push --quiet --all $(IMAGE) oci-archive:$(DIST)/multiroute_$(VERSION)_image.tar
	@$(MAKE) --no-print-directory dist
	manifests/sbom.sh $(VERSION) $(DIST) $(sort $(PLATFORMS) $(ARCHES:%=linux/%))
	manifests/package-chart.sh $(VERSION) $(DIST) '$(IMAGE_REPOSITORY)'
	manifests/krew.sh $(VERSION) $(DIST) '$(DOWNLOAD_URL)' $(PLATFORMS) > $(DIST)/podroutes.yaml
	@cd $(DIST) && shasum -a 256 multiroute_$(VERSION)_* aws-cloud-controller-manager-*.tgz podroutes.yaml | tee SHA256SUMS

KUSTOMIZE_DIR ?= manifests/kustomize
render = "$$(tests/tool.sh helm)/helm" template multiroute manifests/chart -f manifests/kustomize/values.yaml

kustomize: ## Render the kustomize base and its component from the chart.
	$(render) > $(KUSTOMIZE_DIR)/rendered.yaml
	$(render) --set 'extraArgs={--use-service-account-credentials,--controllers=*\,tagging}' \
		--show-only templates/rbac-kube-system.yaml > $(KUSTOMIZE_DIR)/service-account-credentials/rendered.yaml

# Not every shell expands the tilde in UPSTREAM=~/src.
checkout = "$${UPSTREAM/\#\~/$$HOME}"

upstream-pr: ## Write the small pull request for the checkout at UPSTREAM into dist/upstream-pr/.
	@manifests/upstream/pr/series.sh $(checkout) $(DIST)/upstream-pr
	@echo "Wrote $(DIST)/upstream-pr/*.patch; apply them in the checkout with git am."

upstream-pr-scenarios: ## Run our scenarios against the pull request, and print how each ends.
	@go test -count=1 -v ./tests/ship -run '^TestScenariosAgainstThePullRequest$$' | sed -n 's/^ *|/|/p; /^FAIL\|Error/p'
