# Sourced by the other tools. Builds environments in .envs/, and rebuilds them when inputs change.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
envs=$root/.envs
python_version=$(cat "$root/.python-version")
# Without compiled bytecode, every import takes two to three times as long.
export UV_COMPILE_BYTECODE=1

find_uv() {
  uv=$(command -v uv) && return
  uv=$envs/uv/bin/uv
  if [ ! -x "$uv" ]; then
    echo "Installing uv into .envs/uv" >&2
    python3 -m venv --clear "$envs/uv"
    "$envs/uv/bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
  fi
}

# build_env NAME PYTHON COMMAND...: runs COMMAND from the root to populate the environment, unless
# it is up to date.
build_env() {
  local name=$1 python=$2 checksum
  shift 2
  checksum=$(cd "$root" && {
    pwd
    cat tools/_setup.sh .python-version constraints*.txt {.,packages/*}/pyproject.toml
  } | cksum)
  [ "$(cat "$envs/$name/stamp" 2>/dev/null)" = "$checksum" ] && return
  find_uv
  echo "Setting up .envs/$name" >&2
  # pyenv hides the versions that are not selected.
  PYENV_VERSION=$python "$uv" venv --quiet --clear --no-project --python "$python" "$envs/$name" ||
    return
  (cd "$root" && export VIRTUAL_ENV=$envs/$name && "$@") || return
  echo "$checksum" >"$envs/$name/stamp"
}

install_packages() {
  local package editable=()
  for package in packages/*/; do editable+=(--editable "$package"); done
  "$uv" pip install --quiet --constraints constraints.txt --requirements pyproject.toml "$@" &&
    "$uv" pip install --quiet --no-deps "${editable[@]}"
}

install_run_packages() {
  # Only the example's data file is used, so its dependencies (pandas) are omitted.
  install_packages && "$uv" pip install --quiet --no-deps --constraints constraints.txt --group example
}

setup_run_env() { build_env run "$python_version" install_run_packages; }

setup_lint_env() { build_env lint "$python_version" install_packages --group lint; }

setup_test_env() {
  build_env test "$python_version" install_packages \
    --all-extras --group example --group lint --group test
}

install_tfx() {
  "$uv" pip install --quiet --constraints constraints-tfx.txt --group tfx \
    --editable packages/core --editable 'packages/tfrecord-io[tfx]' --editable packages/stats
}

install_tfdv() {
  "$uv" pip install --quiet --no-config tensorflow-data-validation==1.16.1 dill 'setuptools<80'
}

# setup_peer_env NAME PYTHON: for peers that need an older Python, and lack wheels for some platforms.
setup_peer_env() {
  build_env "$1" "$2" "install_$1" && return
  rm -rf "${envs:?}/$1"
  echo ".envs/$1 could not be installed with Python $2, so comparisons with it are skipped" >&2
}

setup_peer_envs() {
  setup_peer_env tfx 3.13
  setup_peer_env tfdv 3.11
}
