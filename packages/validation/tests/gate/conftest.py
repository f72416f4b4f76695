import pyarrow as pa
import pytest

from spanwise import core, stats, validation


@pytest.fixture(scope="session")
def measure_span():
    """Return the statistics and the metrics of a table or a dict of columns."""

    def measure(data, name=None):
        table, sampler = pa.table(data), validation.RowSampler()
        statistics = stats.generate_statistics(table)
        rows = sampler.result(core.scan(table, [sampler]).states[0])
        return statistics, validation.compute_span_metrics(statistics, name, rows)

    return measure


@pytest.fixture(scope="session")
def make_gate(measure_span):
    """Return a function that validates a span after the spans `history`, named by index."""

    def make(history):
        tables = [pa.table(span) for span in history]
        metrics = [measure_span(table, str(index))[1] for index, table in enumerate(tables)]
        baseline = stats.generate_statistics(pa.concat_tables(tables))

        def check(data, **options):
            options = validation.ValidationOptions(**options)
            statistics, span = measure_span(data, str(len(tables)))
            row_counts = [len(table) for table in tables]
            result = validation.validate(
                statistics, None, baseline, options=options, previous_span_rows=row_counts
            )
            return validation.check_span(result, span, metrics, options)

        return check

    return make
