# Every target sets up what it needs in .venv. The machine needs Python 3.10 or later, Rust and make.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(BIN)/python
export PATH := $(BIN):$(PATH)
# Without cached bytecode, every process that a test starts would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# One more than there are cores, because many tests wait for a server.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
INSTALL := $(BIN)/uv pip install --quiet
SOURCES := $(shell find rust/shared-vec rust/core rust/bindings -name '*.rs' -o -name Cargo.toml) Cargo.toml Cargo.lock pyproject.toml

.PHONY: demo test test-build test-rust test-python test-long test-lowest test-free-threaded lint lint-rust lint-python wheel
.PHONY: bench bench-paths bench-free-threaded bench-proxy soak fuzz miri

demo: .venv/built
	$(BIN)/ctxmode replay examples/support.jsonl

test: test-rust test-python

# Each cargo command takes the whole workspace, so that they resolve the same features and share one build.
test-build: .venv/created
	cargo test --quiet --workspace --no-run

test-rust: test-build
	cargo test --quiet --workspace
	cargo run --quiet --example gateway >/dev/null

test-python: .venv/built .venv/group-test
	$(BIN)/pytest --quiet --numprocesses $(WORKERS) --maxprocesses 4 --dist worksteal

test-long: .venv/built .venv/group-test
	$(BIN)/pytest --quiet -m long

# EXTRAS names some of pyproject.toml's extras, or "required". The default is all of them.
test-lowest: .venv/built .venv/group-test
	$(BIN)/python tests/lowest.py $(EXTRAS)

# FREE_PYTHON is a free-threaded Python. PYTHON_GIL keeps the packages that only the tests use from turning the GIL on.
FREE_PYTHON ?= python3.14t
FREE := .venv/free-threaded
test-free-threaded: $(FREE)/built
	PYTHON_GIL=0 $(FREE)/bin/pytest --quiet --numprocesses $(WORKERS) --maxprocesses 4 --dist worksteal

$(FREE)/built: .venv/created $(SOURCES) $(shell find python -name '*.py' -o -name '*.lua')
	$(BIN)/uv venv --quiet --allow-existing --python $(FREE_PYTHON) $(FREE)
	PYO3_PYTHON=$(CURDIR)/$(FREE)/bin/python $(INSTALL) --python $(FREE) --group test-anywhere --reinstall-package ctxmode .
	touch $@

lint: lint-rust lint-python

# Clippy links nothing, so it is told that libFuzzer's C++ has been compiled.
lint-rust: .venv/created
	cargo fmt --all --check
	CUSTOM_LIBFUZZER_PATH=$(CURDIR)/Makefile cargo clippy --quiet --workspace --all-targets -- --deny warnings

lint-python: .venv/built .venv/group-test .venv/group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest ctxmode._core

wheel: .venv/built
	$(BIN)/maturin build --release --out dist

# DATA is a folder of dialogues and GGUF a model for llama-server; docs/benchmarks.md says which.
RELEASE_1 := .benchmarks/release-1
BENCH_OPTIONS := --release-1 $(CURDIR)/$(RELEASE_1)/site $(if $(DATA),--data $(DATA))
bench: .venv/built .venv/group-bench $(RELEASE_1)/site
	$(BIN)/python benches/run.py $(BENCH_OPTIONS) $(if $(GGUF),--gguf $(GGUF))

bench-paths: .venv/built .venv/group-bench $(RELEASE_1)/site
	$(BIN)/python benches/paths.py $(BENCH_OPTIONS)

bench-free-threaded: $(FREE)/built
	PYTHON_GIL=0 $(FREE)/bin/python benches/threads.py $(if $(DATA),--data $(DATA))

$(RELEASE_1)/site: | .venv/created
	mkdir -p $(RELEASE_1)/source
	git archive 30427543cbea1c6217c0290e634715dcff9df7d4 | tar -x -C $(RELEASE_1)/source
	$(INSTALL) --no-deps --target $@ $(RELEASE_1)/source

# The two other proxies each get an environment of their own in PEERS.
PEERS ?= .benchmarks/peers
bench-proxy: .venv/built .venv/group-bench $(PEERS)/litellm/bin/litellm $(PEERS)/headroom/bin/headroom
	$(BIN)/python benches/proxy_latency.py --peers $(PEERS) $(if $(DATA),--data $(DATA))
	$(BIN)/python benches/proxy_streams.py

$(PEERS)/litellm/bin/litellm: PEER := litellm[proxy]
$(PEERS)/headroom/bin/headroom: PEER := headroom-ai[proxy]
$(PEERS)/litellm/bin/litellm $(PEERS)/headroom/bin/headroom: | .venv/created
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(dir $(@D))
	$(INSTALL) --python $(@D)/python '$(PEER)'

# TURNS is shared between Redis and PostgreSQL. PLANT names a fault that the check must find.
soak: .venv/built .venv/group-test
	$(BIN)/python -m benches.soak $(if $(TURNS),--turns $(TURNS)) $(if $(PLANT),--plant $(PLANT))

# Each target runs for SECONDS. AddressSanitizer needs RUSTC_BOOTSTRAP on a stable toolchain, and SANITIZER=none is quicker.
SECONDS ?= 300
SANITIZER ?= address
FUZZ := cargo fuzz run --fuzz-dir rust/fuzz --sanitizer $(SANITIZER) --codegen-units 16
FUZZ_LIMITS := -max_total_time=$(SECONDS) -timeout=10
fuzz: export RUSTC_BOOTSTRAP := 1
# Optimizing instrumented code across crates would take minutes for each target.
fuzz: export CARGO_PROFILE_RELEASE_LTO := off
fuzz: .venv/created
	test -x $(BIN)/cargo-fuzz || cargo install --quiet --locked --root .venv cargo-fuzz
	$(FUZZ) intake -- $(FUZZ_LIMITS) -len_control=0
	$(FUZZ) log -- $(FUZZ_LIMITS) -max_len=48
	$(FUZZ) reply -- $(FUZZ_LIMITS) -max_len=256
	$(FUZZ) request -- $(FUZZ_LIMITS) -len_control=0

# Checks the crate that has the unsafe code, under several thread schedules. It needs rustup.
miri:
	rustup toolchain install nightly --profile minimal --component miri,rust-src --no-update
	MIRIFLAGS=-Zmiri-many-seeds=0..4 cargo +nightly miri test --quiet --package ctxmode-shared-vec

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv 'maturin>=1.9,<2'
	touch $@

.venv/built: .venv/created $(SOURCES)
	@echo "Building the Rust core. The first time takes a few minutes."
	$(BIN)/maturin develop --release --uv --quiet
	touch $@

.venv/group-%: .venv/created pyproject.toml
	$(INSTALL) --group $*
	touch $@
