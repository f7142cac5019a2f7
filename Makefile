TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
# Only the finished programs run as root, never the build.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E)
AS_ROOT := $(if $(SUDO),--config 'target."cfg(unix)".runner="$(SUDO)"')

# No AWS code in a test may go looking for a real account.
test bench demo: export AWS_EC2_METADATA_DISABLED = true
test bench demo: export AWS_ACCESS_KEY_ID = afloat-test
test bench demo: export AWS_SECRET_ACCESS_KEY = afloat-test-secret

.PHONY: build setup demo test lint bench test-setup

build: setup
	cargo build --locked --release

setup:
	scripts/setup.sh

demo: setup
	cargo build --locked
	scripts/demo.sh $(TARGET)/debug

test: lint
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace --no-fail-fast $(AS_ROOT)

lint: test-setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run scripts/*.sh tests/jobs/*.sh

bench: test-setup
	cargo build --locked --release
	$(SUDO) $(TARGET)/release/afloat-bench $(CASES)

test-setup:
	scripts/setup.sh test
