"""The step that lists and prunes the cache."""

from dataclasses import dataclass
from datetime import timedelta

from rich.filesize import decimal
from rich.table import Table

from spanwise.analyzer_cache import AnalyzerCache, CacheEntry
from spanwise.core import ConfigError
from spanwise.pipeline._run import Run, Step
from spanwise.report import plain


@dataclass(frozen=True, kw_only=True)
class ManageCache(Step):
    """Prunes the cache to `keep_bytes` and `keep_days`, if set, and lists `head` entries."""

    keep_bytes: int | None = None
    keep_days: float | None = None
    head: int = 10

    def run(self, run: Run) -> None:
        if not isinstance(cache := run.cache, AnalyzerCache):
            raise ConfigError("with cache=none there is no cache to list")
        run.facts["Directory"] = str(cache.location)
        if self.keep_bytes is not None or self.keep_days is not None:
            age = None if self.keep_days is None else timedelta(days=self.keep_days)
            removed = cache.prune(self.keep_bytes, age)
            run.facts["Removed"] = _describe_entries(removed)
        entries = cache.entries()
        run.facts["Holds"] = _describe_entries(entries)
        table = Table("entry", "size", "last used (UTC)", box=None, pad_edge=False)
        for entry in entries[: self.head]:
            table.add_row(
                plain(entry.name), decimal(entry.size), f"{entry.last_used:%Y-%m-%d %H:%M}"
            )
        if entries:
            run.renderables.append(table)


def _describe_entries(entries: list[CacheEntry]) -> str:
    return f"{len(entries):,} entries, {decimal(sum(entry.size for entry in entries))}"
