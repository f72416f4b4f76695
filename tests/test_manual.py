"""The manual's examples run, its links resolve, and its generated pages are current."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [
    REPOSITORY_ROOT / "README.md",
    *sorted(DOCS_DIRECTORY.rglob("*.md")),
    *sorted(REPOSITORY_ROOT.glob("packages/*/README.md")),
]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
TENSORFLOW_PAGE_PATTERN = re.compile(r"docs/moving|packages/(annotations|transform)/")
EXAMPLE_FILE_LINK = "first-dataset.md#make-an-example-file"


def get_page_id(page):
    return str(page.relative_to(REPOSITORY_ROOT))


def find_runnable_blocks(page):
    """Return the Python blocks, the bash blocks, and the blocks whose title names a file."""
    return [
        block
        for block in CODE_BLOCK_PATTERN.findall(page.read_text())
        if block[0] in ("python", "bash") or block[1]
    ]


def convert_to_python(language, title, text):
    if title:
        return f"_file = __import__('pathlib').Path({title!r})\n" + (
            f"_file.parent.mkdir(parents=True, exist_ok=True)\n_file.write_text({text!r})\n"
        )
    if language == "python":
        return text
    script = ""
    for line in text.replace("\\\n", "").splitlines():
        if line.startswith("spanwise "):
            status = 3 if "# exit status 3" in line else 0
            arguments = shlex.split(line, comments=True)[1:]
            if "-m" in arguments:
                # joblib would reuse the workers of a previous sweep, with their import path.
                command = [sys.executable, "-m", "spanwise.pipeline", *arguments]
                call = f"__import__('subprocess').call({command!r})"
            else:
                call = f"__import__('spanwise.pipeline').pipeline.main({arguments!r})"
            script += f"assert {call} == {status}, {line!r}\n"
    return script


def run_python(*arguments, **options):
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]


def run_blocks(page, blocks, directory):
    """Run `blocks` of `page` in order in one process, in `directory`."""
    sections = [convert_to_python(*block) for block in find_prerequisite_blocks(page) + blocks]
    (directory / "page.py").write_text("\n".join(sections))
    search_path = os.environ.get("PYTHONPATH", "")
    if not TENSORFLOW_PAGE_PATTERN.search(get_page_id(page)):
        # This blocks the import of TensorFlow, also in worker processes.
        site_directory = directory / ".site"
        site_directory.mkdir()
        (site_directory / "sitecustomize.py").write_text(
            "import sys\nsys.modules['tensorflow'] = None\n"
        )
        search_path = os.pathsep.join(filter(None, [str(site_directory), search_path]))
    run_python("page.py", cwd=directory, env=os.environ | {"PYTHONPATH": search_path})


def find_prerequisite_blocks(page):
    """Return the block that writes trips.csv, if `page` tells the reader to run it."""
    if EXAMPLE_FILE_LINK not in page.read_text():
        return []
    return find_runnable_blocks(DOCS_DIRECTORY / "first-dataset.md")[:1]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_runnable_blocks(page)], ids=get_page_id
)
def test_examples_run(page, tmp_path):
    run_blocks(page, find_runnable_blocks(page), tmp_path)


def run_distributed_training(script, directory, rendezvous_name):
    """Run `script` on two ranks that connect over loopback, and return their exit statuses."""
    variables = os.environ | {
        "WORLD_SIZE": "2",
        "INIT_METHOD": (directory / rendezvous_name).as_uri(),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, "-c", script]
    processes = [
        subprocess.Popen(command, cwd=directory, env=variables | {"RANK": rank}) for rank in "01"
    ]
    return [process.wait() for process in processes]


def test_training_script_resumes_to_identical_weights(tmp_path):
    torch = pytest.importorskip("torch")
    page = DOCS_DIRECTORY / "training.md"
    blocks = [block for block in find_runnable_blocks(page) if block[0] != "python" or block[1]]
    run_blocks(page, blocks, tmp_path)
    script, checkpoint_path = (tmp_path / "train.py").read_text(), tmp_path / "checkpoint.pt"

    assert run_distributed_training(script, tmp_path, "uninterrupted") == [0, 0]
    expected_weights = torch.load(checkpoint_path)["model"]
    checkpoint_path.unlink()

    step_line = "        optimizer.step()\n"
    kill_line = "        if (epoch, step) == (1, 15): os.kill(os.getpid(), 9)\n"
    killed_script = script.replace(step_line, step_line + kill_line)
    assert 0 not in run_distributed_training(killed_script, tmp_path, "killed")
    state = torch.load(checkpoint_path)["loader"]
    assert (state["epoch"], state["position"]) == (1, 10 * 64 * 2)

    assert run_distributed_training(script, tmp_path, "resumed") == [0, 0]
    torch.testing.assert_close(
        torch.load(checkpoint_path)["model"], expected_weights, rtol=0, atol=0
    )


def parse_markdown(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def list_link_targets(page):
    return [
        child.attrs.get("href") or child.attrs["src"]
        for token in parse_markdown(page)
        for child in token.children or ()
        if child.type in ("link_open", "image")
    ]


def list_anchors(page):
    """Return the anchor that GitHub gives each heading of `page`."""
    tokens = parse_markdown(page)
    return [
        re.sub(r"[^\w\- ]", "", tokens[index + 1].content.lower()).replace(" ", "-")
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for link in list_link_targets(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (
            target.exists() and (not anchor or anchor in list_anchors(target))
        ):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_pip_commands_do_not_install_spanwise_from_an_index(page):
    assert not re.search(r"pip install +['\"]?spanwise(?![\w\[\],-]* @)", page.read_text())


def test_generated_pages_are_current(tmp_path):
    run_python("-m", "reference", "--output-directory", tmp_path, cwd=REPOSITORY_ROOT / "tools")
    for name in ("api.md", "options.md"):
        committed_text = (DOCS_DIRECTORY / "reference" / name).read_text()
        assert committed_text == (tmp_path / name).read_text(), f"{name} is stale; run tools/docs"
