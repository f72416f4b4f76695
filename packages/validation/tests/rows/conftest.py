import pyarrow as pa
import pyarrow.compute as pc
import pytest


@pytest.fixture(scope="session")
def trips():
    payments = pa.array(["cash", "gold", "card", "cash", "cash", "card"]).dictionary_encode()
    fares, tips = [5.0, -3.0, 7.0, 900.0, None, 8.0], [1.0, 0.0, 9.0, 2.0, 1.0, 1.0]
    return pa.table({"fare": fares, "tip": tips, "pay": payments})


@pytest.fixture(scope="session")
def trip_constraints():
    return {"fare": {"min": 0, "max": 500}, "pay": {"values": ["cash", "card"]}}


@pytest.fixture(scope="session")
def tip_below_fare():
    """A row check on `trips`."""

    def tip_below_fare(batch):
        return pc.less(batch["tip"], batch["fare"])

    return tip_below_fare


@pytest.fixture(scope="session")
def get_example_rows():
    return lambda finding: [example["row"] for example in finding.examples]
