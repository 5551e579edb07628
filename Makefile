PYTHON ?= python3
VENV ?= .venv
GRADLE ?= gradle
SPARK ?= 4
BIN := $(VENV)/bin

.PHONY: demo test jars lint

demo: $(VENV)/.demo
	$(BIN)/pubsub-spark demo $(ARGS)

# Without the jars or Mosquitto, pytest skips the tests that need them, and says so.
test: $(VENV)/.test
	-$(MAKE) --no-print-directory jars
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

jars:
	$(GRADLE) --no-daemon --quiet graphframes -Pspark=$(SPARK)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The stamp .demo stands for an environment that has the extra [demo], and so on.
$(VENV)/.%: pyproject.toml setup.py constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
