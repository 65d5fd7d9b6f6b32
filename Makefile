# Each target makes the virtual environment that it needs. PYTHON picks the interpreter.
PYTHON ?= python3
# The commit of the last release.
RELEASE := 3acf984
PLUGINS := $(wildcard plugins/*/)
PROJECTS := pyproject.toml $(addsuffix pyproject.toml,$(PLUGINS))
SOURCE := core $(wildcard plugins/*/hwlease_*) examples benchmarks

# Without cached bytecode, each of the tests' workers and subprocesses would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo stress test-engines test-install test-release dist bench clean

test: lint
	.venv-test/bin/pytest -n 4 --dist worksteal -q

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy --strict $(SOURCE)
	.venv-test/bin/lint-imports --no-cache

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

stress: .venv-test/ready
	.venv-test/bin/python tests/system/stress/run.py --grants $(or $(GRANTS),$(if $(TOOL),3000,100000)) \
		$(if $(SEED),--seed $(SEED)) $(if $(TOOL),--tool $(TOOL))

test-engines: .venv-engines/ready
	.venv-engines/bin/pytest -q -m engines tests/system/engines

test-install: dist
	.venv-test/bin/python -m pip install -q -c requirements/constraints.txt pipx uv
	.venv-test/bin/pytest -n 3 -q -m install tests/system/install

test-release: .venv-test/ready .venv-release/$(RELEASE)
	.venv-test/bin/pytest -q -m release tests/system/release

dist: .venv-test/ready
	rm -rf dist
	.venv-test/bin/python -m pip install -q -c requirements/constraints.txt hatchling
	for project in . $(PLUGINS); do .venv-test/bin/python -m build --no-isolation --outdir dist $$project || exit; done

bench: .venv-bench/ready .venv-engines/ready .venv-release/$(RELEASE)
	.venv-bench/bin/python benchmarks/run.py $(ONLY)

clean:
	rm -rf .venv-* dist build

.venv-release/$(RELEASE):
	$(PYTHON) -m venv --clear $(@D)
	git archive --prefix=source/ $(RELEASE) | tar -x -C $(@D)
	$(@D)/bin/python -m pip install -q $(@D)/source $(@D)/source/plugins/*/
	touch $@

.venv-%/ready: requirements/%.txt requirements/constraints.txt $(PROJECTS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -c requirements/constraints.txt -r $< $(addprefix -e ./,. $(PLUGINS))
	touch $@
