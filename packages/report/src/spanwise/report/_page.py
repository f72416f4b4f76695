"""Rendering of the HTML template. Data is inserted only escaped, or as JSON."""

import base64
import functools
import hashlib
from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

_SCRIPT_NAMES = (
    "elements.js",
    "charts.js",
    "features.js",
    "findings.js",
    "samples.js",
    "sections.js",
)
_FRAGMENTS_PER_CHUNK = 256


def render_page(**variables: object) -> Iterator[str]:
    """Yield `page.html` with `variables` in chunks, since a page can be tens of megabytes."""
    stream = _load_template().stream(variables)
    stream.enable_buffering(_FRAGMENTS_PER_CHUNK)
    return stream


@functools.cache
def _load_template() -> jinja2.Template:
    import jinja2  # Imported on use, since terminal output does not need it.

    style = _read_asset("page.css")
    script = "\n".join(map(_read_asset, _SCRIPT_NAMES))
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    # The content security policy allows only this script and stylesheet, and no requests.
    policy = (
        "default-src 'none'; img-src data:; "
        f"script-src {_hash_text(script)}; style-src {_hash_text(style)}"
    )
    constants = {"style": style, "script": script, "policy": policy}
    return environment.from_string(_read_asset("page.html"), constants)


def _read_asset(name: str) -> str:
    return (resources.files("spanwise.report") / "assets" / name).read_text(encoding="utf-8")


def _hash_text(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
