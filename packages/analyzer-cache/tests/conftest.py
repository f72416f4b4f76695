import pytest

from spanwise.analyzer_cache import AnalyzerCache


@pytest.fixture
def cache(tmp_path):
    return AnalyzerCache(tmp_path / "cache")
