import pytest

from spanwise import transform


@pytest.fixture
def fit_and_apply():
    """Return a function that fits on `columns`, and applies the fit to `apply_to` or `columns`."""

    def apply_fit(function, columns, schema=None, *, apply_to=None, **options):
        fitted = transform.analyze(function, columns, schema, **options)
        return fitted.apply(columns if apply_to is None else apply_to).to_pydict()

    return apply_fit
