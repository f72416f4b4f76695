"""Write the generated pages of docs/reference/."""

import argparse
from pathlib import Path

from reference import api, options

REPOSITORY_ROOT = Path(__file__).parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/docs", description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=REPOSITORY_ROOT / "docs/reference")
    output_directory = parser.parse_args().output_directory
    pages = {
        "options.md": options.render_page(REPOSITORY_ROOT / "conf"),
        "api.md": api.render_page(sorted(REPOSITORY_ROOT.glob("packages/*/src"))),
    }
    for name, text in pages.items():
        (output_directory / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
