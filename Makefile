BIN := .venv/bin
READY := .venv/.installed
PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
# Naming another Python than .venv has makes it anew. Later commands keep that Python.
NEW_PYTHON := $(filter-out $(shell $(BIN)/python -V 2>/dev/null),$(shell $(PYTHON) -V 2>/dev/null || echo missing))
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
PINNED := --no-deps --requirement requirements.lock --editable .

# e2e tests often wait, so files run side by side, each worker on a sandbox of its own.
E2E := e2e --ignore=e2e/addons --ignore=e2e/guides --ignore=e2e/image --ignore=e2e/upgrade --numprocesses=3 --dist=loadfile --no-loadscope-reorder --durations=15
ARGS ?= $(E2E) tests
SEED ?= 1
CORE := life_cycle copies deletion orphaning outages remote_status equality runs
# A list is one fleet: the host, and then each member.
VERSIONS ?= 1.22 1.25 1.29 1.34 1.25,1.22,1.34,1.29
ON_EACH_VERSION := life_cycle preview validate takeover get versions
WITHOUT ?= Choices,Scheduler,Dependencies,Rollouts,Sources,RemovalGuard

IMAGE ?= kubefed-py:$(shell sed -n 's/^appVersion: //p' config/chart/Chart.yaml)
# The first that answers. Docker's client is often installed where its engine does not run.
ENGINE ?= $(shell for each in docker podman buildah; do $$each info >/dev/null 2>&1 && echo $$each && break; done)
# In a chroot, buildah needs no container runtime.
BUILD = $(if $(filter buildah,$(ENGINE)),buildah build --isolation=chroot,$(ENGINE) build)
SAVE = $(if $(filter buildah,$(ENGINE)),buildah push $(IMAGE) docker-archive:$(1),$(ENGINE) save --output $(1) $(IMAGE))

# With it, pytest would rewrite every test file and plugin anew in each worker and each run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo test test-fast test-e2e test-core test-versions test-addons test-guides test-upgrade coverage soak edits bench bench-dashboard screenshot lint format crds lock
.PHONY: image image-base test-image test-argocd new-python

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' Makefile

install: $(READY) ## Install into .venv, which the other targets do when they need to

demo: $(READY) ## Start local clusters, and wait until one Deployment is healthy in them
	@$(BIN)/kubefedctl sandbox up >/dev/null
	@eval "$$($(BIN)/kubefedctl sandbox env)" && sh config/samples/demo.sh

test: $(READY) ## Run all tests; ARGS=e2e/test_copies.py runs one file, PYTHON=python3.13 on another Python
	$(BIN)/pytest $(ARGS)

test-fast: $(READY) ## Run the tests that need no cluster
	$(BIN)/pytest tests --quiet --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-e2e: $(READY) ## Run the tests that start clusters
	$(BIN)/pytest $(E2E)

test-core: $(READY) ## Run the core's e2e tests with no feature; WITHOUT=Rollouts leaves out one
	E2E_WITHOUT_FEATURES=$(WITHOUT) $(BIN)/pytest $(CORE:%=e2e/test_%.py) --numprocesses=2 --dist=loadfile

test-versions: $(READY) ## Run the main e2e tests on old and mixed Kubernetes; VERSIONS=1.22 runs one
	@set -ex; for version in $(VERSIONS); do \
		$(BIN)/pytest --quiet $(ON_EACH_VERSION:%=e2e/test_%.py) --kubernetes-version=$$version; \
	done

test-addons: $(READY) ## Compare real add-ons with Helm's and kubectl's result; needs UPSTREAM=DIR
	$(BIN)/pytest e2e/addons --upstream="$(UPSTREAM)" --timeout=0 --capture=no

test-guides: $(READY) ## Run the commands in docs/guides/ on a sandbox; GUIDE=on-call runs one
	$(BIN)/pytest e2e/guides $(if $(GUIDE),-k $(GUIDE))

test-upgrade: $(READY) ## Install an earlier release from Git, store state with it, and upgrade
	$(BIN)/pytest e2e/upgrade --timeout=900

test-argocd: $(READY) ## Run our health check in Argo CD's own evaluator
	$(BIN)/pytest tests/status/test_readiness.py --argocd

image: ## Build the image with docker, podman or buildah; IMAGE=NAME:TAG names it
	$(if $(ENGINE),,$(error None of docker, podman and buildah works here; install or start one))
	$(BUILD) $(if $(BASE),--build-arg BASE=$(BASE)) --tag $(IMAGE) .

image-base: ## Make the base image BASE=NAME from Debian's packages, if Python's cannot be pulled
	sh e2e/image/base.sh $(or $(BASE),$(error Name the image, as in BASE=localhost/python))

test-image: $(READY) image ## Build the image, and run the chart's command in it; needs bubblewrap
	@mkdir -p dist && rm -f dist/image.tar
	$(call SAVE,dist/image.tar)
	$(BIN)/pytest e2e/image --image-archive=dist/image.tar

coverage: $(READY) ## Run `make test`, and list the lines that no process ran; see htmlcov/
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest $(ARGS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage html --quiet
	$(BIN)/coverage report

soak: $(READY) ## Run random edits and faults for 15 minutes; SEED=2 varies them
	$(BIN)/pytest e2e/test_soak.py --soak-minutes=15 --timeout=0 --capture=no --soak-seed=$(SEED)

edits: $(READY) ## Check that copies equal fresh ones through 40 random edits; SEED=2 varies them
	$(BIN)/pytest e2e/test_equality.py --edits=40 --timeout=0 --soak-seed=$(SEED)

bench: $(READY) ## Measure speed and memory; BENCH="configmaps --pairs=1" runs less
	$(BIN)/python -m e2e.bench $(BENCH)

bench-dashboard: $(READY) ## Measure the dashboard with 2,000 objects on 200 simulated members
	$(BIN)/pytest e2e/measure_dashboard.py --quiet --timeout=0 --capture=no

screenshot: $(READY) ## Remake docs/dashboard.png from a sandbox; needs chromium
	$(BIN)/pytest e2e/screenshot.py --quiet

lint: $(READY) ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## Reformat the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

crds: $(READY) ## Regenerate crds/, the chart's CRDs and types, and docs/fields.md from the models
	$(BIN)/python -m kubefed_py.cli.crds .

lock: $(READY) ## Pin the dependencies of pyproject.toml in requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev \
		--no-header --no-annotate --output-file requirements.lock pyproject.toml

# uv is several times as fast as pip, but does not read pip's settings, such as a mirror's address.
$(READY): pyproject.toml requirements.lock $(if $(NEW_PYTHON),new-python)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; try make PYTHON=python3.11")'
	@echo "Installing into .venv"
	@$(if $(NEW_PYTHON),$(PYTHON) -m venv --clear .venv)
	@$(PIP_INSTALL) --constraint requirements.lock uv
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode $(PINNED) \
		|| $(PIP_INSTALL) $(PINNED)
	@$(BIN)/python -m compileall -q kubefed_py
	@touch $@
