PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-deps
# The oldest versions that we allow have no wheels for later Pythons.
LOWEST_PYTHON ?= python3.11
LOWEST := $(VENV)-lowest
BUILD_FILES := pyproject.toml setup.py sagemaker_tfs/formats/json/_numbers.c
RESOLVE := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-header --no-annotate
LOCK := $(RESOLVE) --override requirements/overrides.in
EMBEDDED := --extra arrow --extra embedded --extra forests --extra keras2 --extra otel \
	--extra text --extra tokenizers

.PHONY: run test test-lowest test-container test-tfjs lint bench bench-memory bench-on-demand \
	soak fuzz protos dockerfiles lock

run: $(VENV)/.example  ## Serve the example model
	$(BIN)/sagemaker-tfs serve examples/iris/model

test: $(VENV)/.dev  ## SAGEMAKER_TFS_BINARY=... runs the same tests on a real TF Serving
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-lowest: $(LOWEST)/.installed  ## Every route, format and command, on the lower bounds
	$(LOWEST)/bin/pytest tests/test_lower_bounds.py tests/releases $(ARGS)

test-container: $(VENV)/.dev  ## Needs a Docker engine, or container/with-podman.sh
	$(BIN)/pytest tests/container $(ARGS)

test-tfjs: $(VENV)/.dev  ## Needs Node.js and npm
	$(BIN)/pytest tests/tfjs_real $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.measure  ## Needs wrk, nginx and the git history
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-memory: $(VENV)/.dev
	$(BIN)/python -m benchmarks.large_bodies $(ARGS)

bench-on-demand: $(VENV)/.dev  ## Needs 2.5 GB in TMPDIR
	$(BIN)/python -m benchmarks.on_demand $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

fuzz: $(VENV)/.measure
	$(BIN)/python -m benchmarks.fuzz $(ARGS)

protos: $(VENV)/.dev
	$(BIN)/python -m tests.support.protos sagemaker_tfs/protos

dockerfiles:
	$(PYTHON) container/write_dockerfiles.py

lock:  ## Needs uv
	$(LOCK) $(EMBEDDED) --extra openvino --group image --group dev --group measure -o requirements/all.txt
	$(LOCK) -c requirements/all.txt --no-emit-package tensorflow --extra arrow --extra otel \
		--extra tokenizers --group image -o requirements/image.txt
	$(LOCK) -c requirements/all.txt $(EMBEDDED) -o requirements/embedded.txt
	$(LOCK) -c requirements/all.txt --extra embedded -o requirements/example.txt
	$(LOCK) -c requirements/all.txt --no-emit-package openvino-telemetry --extra openvino \
		-o requirements/openvino.txt
	$(LOCK) -c requirements/all.txt $(EMBEDDED) --extra openvino --group dev \
		-o requirements/dev.txt
	$(RESOLVE) --resolution lowest-direct --upgrade --extra arrow --extra embedded --extra otel \
		--excludes requirements/excludes.in -o requirements/lowest.txt

$(VENV)/.example: $(BUILD_FILES) requirements/example.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-deps -r requirements/example.txt  # TensorFlow takes a few minutes
	rm -f sagemaker_tfs/formats/json/_numbers.*.so  # or a failed build would leave the old one in use
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: $(VENV)/.example requirements/dev.txt
	$(INSTALL) -r requirements/dev.txt
	touch $@

$(VENV)/.measure: $(VENV)/.dev requirements/all.txt
	$(INSTALL) -r requirements/all.txt
	touch $@

$(LOWEST)/.installed: $(BUILD_FILES) requirements/lowest.txt requirements/dev.txt
	$(LOWEST_PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet -c requirements/dev.txt hypothesis pytest pytest-timeout
	$(LOWEST)/bin/python -m pip install --quiet --no-deps -r requirements/lowest.txt -e .
	$(LOWEST)/bin/python -m pip check
	touch $@
