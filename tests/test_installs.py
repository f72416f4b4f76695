"""Each package, and the bundle, installs and runs in a clean environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
UV = shutil.which("uv")
PACKAGES = {
    path.parent.name: tomllib.loads(path.read_text())["project"]
    for path in sorted(REPOSITORY_ROOT.glob("packages/*/pyproject.toml"))
}
BUNDLE = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
TENSORFLOW_PACKAGES = {"annotations", "transform"}
# Resolves every public name of the packages in the arguments, and checks where each is installed.
IMPORT_SCRIPT = """
import importlib, sys
for name in sys.argv[1:]:
    package = importlib.import_module("spanwise." + name.replace("-", "_"))
    assert package.__file__.startswith(sys.prefix), package.__file__
    for attribute in package.__all__:
        try:
            getattr(package, attribute)
        except ImportError as error:
            if type(error).__name__ != "MissingExtraError":
                raise
"""
LOAD_SCRIPT = """
from spanwise import loader, preprocess, split_builder
raw, transformed = (split_builder.load(f"out/{name}") for name in ("dataset", "transformed"))
assert preprocess.load("out/transform").apply(raw).equals(transformed.to_table())
batches = loader.BatchLoader("out/transformed", split="all", batch_size=100)
assert sum(len(batch["fare"]) for batch in batches) == 600
"""


@pytest.fixture(autouse=True)
def _hide_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def select_third_party(requirements):
    return {requirement for requirement in requirements if not requirement.startswith("spanwise")}


def test_bundle_dependencies_match_packages():
    def collect_dependencies(names):
        return select_third_party(
            requirement for name in names for requirement in PACKAGES[name]["dependencies"]
        )

    base = collect_dependencies(PACKAGES.keys() - TENSORFLOW_PACKAGES)
    extras = {"transform": collect_dependencies(TENSORFLOW_PACKAGES) - base}
    for project in PACKAGES.values():
        for extra, requirements in project.get("optional-dependencies", {}).items():
            extras.setdefault(extra, set()).update(select_third_party(requirements))
    del extras["tfx"]  # tfx-bsl has no build for a Python that the bundle runs on.
    assert set(BUNDLE["dependencies"]) == base
    assert {extra: set(names) for extra, names in BUNDLE["optional-dependencies"].items()} == extras


def test_package_versions_are_equal():
    from spanwise.pipeline._output.manifest import VERSION

    assert {project["version"] for project in [BUNDLE, *PACKAGES.values()]} == {VERSION}


def run_checked(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return process.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository with a copy of the current working tree."""
    if UV is None or not (REPOSITORY_ROOT / ".git").exists():
        pytest.skip("needs uv and a git checkout")
    directory = tmp_path_factory.mktemp("checkout")
    for name in run_checked(
        "git", "ls-files", "-co", "--exclude-standard", cwd=REPOSITORY_ROOT
    ).splitlines():
        if os.path.lexists(REPOSITORY_ROOT / name):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY_ROOT / name, directory / name, follow_symlinks=False)
    run_checked("git", "init", cwd=directory)
    run_checked("git", "add", ".", cwd=directory)
    run_checked(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-mAll",
        cwd=directory,
    )
    return directory


@pytest.fixture(scope="module")
def find_wheel(checkout):
    run_checked(UV, "build", "--all-packages", cwd=checkout)
    return lambda name: next(checkout.glob(f"dist/{name.replace('-', '_')}-[0-9]*.whl"))


@pytest.fixture(scope="module")
def create_environment(tmp_path_factory):
    """Creates a clean environment at a fixed path, so that tests share compiled kernels."""
    directory = tmp_path_factory.mktemp("environment") / "venv"

    def create_venv(*requirements, python=sys.executable, installer="uv", pinned=True):
        run_checked(UV, "venv", "--clear", "--no-project", "--python", python, directory)
        options = ["--constraint", REPOSITORY_ROOT / "constraints.txt"] if pinned else []
        if installer == "uv":
            run_checked(
                UV, "pip", "install", "--python", directory, "--no-config", *options, *requirements
            )
        else:
            run_checked(UV, "pip", "install", "--python", directory, "--no-config", "pip")
            run_checked(directory / "bin/pip", "install", "--no-compile", *options, *requirements)
        return directory / "bin"

    return create_venv


def resolve_internal_dependencies(name):
    dependencies = re.findall(r"spanwise-([\w-]+)", " ".join(PACKAGES[name]["dependencies"]))
    return {name}.union(*map(resolve_internal_dependencies, dependencies))


def run_readme(python, name, directory):
    readme = (REPOSITORY_ROOT / "packages" / name / "README.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    assert blocks, f"the README of {name} has no example"
    (directory / name).mkdir()
    (directory / name / "example.py").write_text("\n".join(blocks))
    run_checked(python, "example.py", cwd=directory / name)


@pytest.mark.parametrize("name", PACKAGES)
def test_package_readme_runs_in_isolation(name, find_wheel, create_environment, tmp_path):
    wheels = [find_wheel(f"spanwise-{package}") for package in resolve_internal_dependencies(name)]
    python = create_environment(*wheels) / "python"
    run_checked(python, "-c", IMPORT_SCRIPT, name, cwd=tmp_path)
    run_readme(python, name, tmp_path)


def test_bundle_wheel_has_the_files_of_all_package_wheels(find_wheel):
    def list_files(name):
        with zipfile.ZipFile(find_wheel(name)) as wheel:
            return {path for path in wheel.namelist() if path.startswith("spanwise/")}

    package_files = [list_files(f"spanwise-{name}") for name in PACKAGES]
    assert list_files("spanwise") == set().union(*package_files)
    assert "spanwise/pipeline/conf/runner/dask.yaml" in list_files("spanwise")


def run_recipe_and_load(bin_directory, write_trips, directory):
    write_trips(directory / "trips.csv")
    run_checked(
        bin_directory / "spanwise", "source.path=trips.csv", "transform=auto", cwd=directory
    )
    assert json.loads((directory / "out/run.json").read_text())["rows"]["written"] == 600
    run_checked(bin_directory / "python", "-c", LOAD_SCRIPT, cwd=directory)


@pytest.mark.parametrize("installer", ["uv", "pip"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_bundle_runs_outside_checkout(
    origin, installer, find_wheel, checkout, create_environment, write_trips, tmp_path
):
    requirement = find_wheel("spanwise") if origin == "wheel" else f"git+{checkout.as_uri()}"
    bin_directory = create_environment(requirement, installer=installer)
    names = PACKAGES.keys() - TENSORFLOW_PACKAGES
    run_checked(bin_directory / "python", "-c", IMPORT_SCRIPT, *names, cwd=tmp_path)
    run_recipe_and_load(bin_directory, write_trips, tmp_path)


def test_missing_extra_error_names_the_extra(find_wheel, create_environment, write_trips, tmp_path):
    command = create_environment(find_wheel("spanwise")) / "spanwise"
    write_trips(tmp_path / "trips.csv")
    extras = {"runner=beam": "beam", "runner=dask": "dask"}
    for export, extra in {"saved_model": "transform", "onnx": "onnx"}.items():
        extras[f"transform=auto transform.export=[{export}]"] = extra
    for override, extra in (extras | {"dataset=array_record": "array-record"}).items():
        arguments = [command, "source.path=trips.csv", *override.split()]
        process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert (process.returncode, f"'{extra}' extra" in process.stderr) == (1, True), (
            process.stderr
        )


def find_python(version):
    command = [UV, "python", "find", "--no-project", version]
    variables = os.environ | {"PYENV_VERSION": version}
    process = subprocess.run(command, capture_output=True, text=True, env=variables)
    if process.returncode:
        pytest.skip(f"Python {version} is not installed")
    return process.stdout.strip()


def test_packages_without_tensorflow_run_on_latest_python_and_libraries(
    find_wheel, create_environment, write_trips, tmp_path
):
    names = sorted(PACKAGES.keys() - TENSORFLOW_PACKAGES)
    wheels = [find_wheel(f"spanwise-{name}") for name in names]
    bin_directory = create_environment(*wheels, python=find_python("3.15"), pinned=False)
    for name in names:
        run_readme(bin_directory / "python", name, tmp_path)
    run_recipe_and_load(bin_directory, write_trips, tmp_path)


@pytest.mark.parametrize("name", ["core", "stats", "tfrecord-io"])
def test_package_readme_runs_in_tfx_environment(name, tfx_python, tmp_path):
    run_readme(tfx_python, name, tmp_path)
