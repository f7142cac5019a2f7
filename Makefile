TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
# Only the finished programs run as root, never the build.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E)
AS_ROOT_RUNNER := $(if $(SUDO),--config 'target."cfg(unix)".runner="$(SUDO)"')
NEXTEST := cargo nextest run --locked --workspace $(AS_ROOT_RUNNER)
NPM_AS_ROOT := $(SUDO) $(if $(SUDO),env "PATH=$(PATH)") npm --prefix web

# No AWS code in a test may go looking for a real account.
GUARDED := test test-long test-aws test-web test-install bench bench-web soak demo
$(GUARDED): export AWS_EC2_METADATA_DISABLED = true
$(GUARDED): export AWS_ACCESS_KEY_ID = afloat-test
$(GUARDED): export AWS_SECRET_ACCESS_KEY = afloat-test-secret
$(GUARDED): export AWS_ENDPOINT_URL = http://127.0.0.1:9
lint test-web: export AFLOAT_BIN = $(TARGET)/debug
bench-web: export AFLOAT_BIN = $(TARGET)/release

.PHONY: $(GUARDED) build setup package gpu-check lint test-build test-setup

build: setup
	cargo build --locked --release

setup:
	scripts/setup.sh

package: build
	rm -rf $(TARGET)/package
	scripts/package.sh $(TARGET)/release $(TARGET)/package

gpu-check: setup
	cargo build --locked --release --bin host-agent
	rm -rf $(TARGET)/gpu-check
	scripts/gpu-check.sh $(TARGET)/release/host-agent $(TARGET)/gpu-check
	du -sh $(TARGET)/gpu-check
	test "$$(du -sm $(TARGET)/gpu-check | cut -f1)" -lt 50

demo: setup
	cargo build --locked --no-default-features --bins
	scripts/demo.sh $(TARGET)/debug

test: lint
	$(NEXTEST)
	$(MAKE) test-web

test-long: test-build
	$(NEXTEST) --profile long
	$(MAKE) test-install

test-aws: test-build
	$(NEXTEST) --test aws

test-web: test-build web/node_modules
	$(NPM_AS_ROOT) test

test-install: test-build
	scripts/install-both-ways.sh $(TARGET)
	$(NEXTEST) --profile install --test install

lint: test-build web/node_modules
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run scripts/*.sh deploy/*.sh tests/jobs/*.sh tests/jobs/*/*.sh host-agent/src/sandbox/*.sh host-agent/src/sandbox/rank_tools/* \
		cli/src/bin/float/submit/*.sh
	npm --prefix web run check

bench: build
	scripts/setup.sh bench
	$(SUDO) $(TARGET)/release/afloat-bench $(CASES)
	$(if $(CASES),,$(MAKE) bench-web)

bench-web: test-setup build web/node_modules
	$(NPM_AS_ROOT) run bench

soak: test-setup build
	SEEDS=10000 cargo test --locked --workspace --test simulator -- --nocapture
	scripts/plant-bug.sh $(TARGET)
	$(SUDO) $(TARGET)/release/afloat-soak --keep $(TARGET)/soak-failures $(SOAK)

test-build: test-setup
	cargo build --locked --workspace --all-targets

test-setup:
	scripts/setup.sh test

web/node_modules: web/package-lock.json | test-setup
	npm --prefix web ci --ignore-scripts --no-audit --no-fund
	touch $@
