# shellcheck shell=bash
# Installs the real engines and runs the tests in this folder. Sourced by `./dev`.

# Puts a virtual environment with vLLM and SGLang first on PATH. It takes about 10 GB, so a change
# of versions updates it in place.
activate_engines() {
  local venv stamp
  venv=$TOKENDRAW_CACHE/engines-$(digest environment.yml)
  stamp=$(digest tests/engines/requirements*.txt)
  local install=("$venv/bin/pip" install --quiet --no-compile --no-warn-conflicts)
  (
    flock 9
    grep -qsx "$stamp" "$venv/.complete" && exit
    echo "dev: installing the engines into $venv" >&2
    python -m venv "$venv" &&
      "${install[@]}" --requirement tests/engines/requirements.txt >&2 &&
      "${install[@]}" --no-deps --requirement tests/engines/requirements-no-deps.txt >&2 &&
      echo "$stamp" >"$venv/.complete"
  ) 9>"$venv.lock" || die "could not install the engines"
  TOKENDRAW_LLAMA=$(conda_prefix tests/bench/peers/llama.yml)
  export TOKENDRAW_LLAMA PATH=$venv/bin:$PATH
}

# run_engine_tests [PYTEST_ARGUMENT...]: the transformers tests run again, on the newer release.
run_engine_tests() {
  [[ -n ${TOKENDRAW_BUNDLE:-} ]] || test_bundle
  activate_engines
  local paths=(tests/engines tests/python/test_{transformers,whisper}.py)
  python -m pytest --timeout=1200 -o "testpaths=${paths[*]}" "$@"
}
