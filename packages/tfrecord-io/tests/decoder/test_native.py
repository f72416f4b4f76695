"""Decoding of every valid encoding of an Example, and of many invalid ones."""

import random
import struct

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.tfrecord_io import SEQUENCE_COLUMN, decode_examples

# A name's first letter specifies its kind. Long names differ only in the middle or at the end.
NAMES = [
    *("b", "f", "i", "bé", "f" * 8, "f" * 9, "i" * 24, "i" * 25, "i" * 24 + "x", "b" * 130),
    *("i" * 43, "i" * 44, "i" * 45, "i" * 53, "b" * 54),
    *("f" * 54, "f" * 53 + "x", "f" * 55),
    *("i" * 26 + "x" + "i" * 20, "i" * 26 + "y" + "i" * 20),
]
KINDS = {"b": 1, "f": 2, "i": 3}


def drop_nulls(value):
    if not isinstance(value, dict):
        return value
    kept = {name: drop_nulls(item) for name, item in sorted(value.items())}
    return {name: item for name, item in kept.items() if item not in (None, {})}


def to_rows(table):
    return [drop_nulls(row) for row in table.to_pylist()] or [{}] * table.num_rows


def truncate_like_tfx_bsl(table):
    """Truncate feature list integers to 32 bits. The test against protobuf covers the rest."""
    rows = to_rows(table)
    for steps in (item for row in rows for item in row.get(SEQUENCE_COLUMN, {}).values()):
        for step in steps:
            if step and isinstance(step[0], int):
                step[:] = [(value + 2**31) % 2**32 - 2**31 for value in step]
    return rows


class RecordGenerator:
    """Generates valid records. `variant_rate` is the probability of each unusual encoding."""

    def __init__(self, wire, random, variant_rate, unknown_in_entries=True):
        self.wire, self.random, self.variant_rate = wire, random, variant_rate
        self.unknown_in_entries = unknown_in_entries

    def use_variant(self):
        return self.random.random() < self.variant_rate

    def field(self, number, content):
        return self.wire.field(number, content, padding=self.use_variant())

    def unknown(self):
        forms = [b"\x20\x05", b"\x29" + bytes(8), b"\x35" + bytes(4), b"\xa2\x06\x02\x0a\x01"]
        forms += [b"\x3b\x08\x01\x43\x0a\x01a\x44\x3c", b"\x09" + bytes(8)]
        return self.random.choice(forms) if self.use_variant() else b""

    def values(self, kind):
        choose, count = self.random.choice, self.random.choice([0, 1, 1, 1, 1, 2, 3, 40])
        if kind == 1:
            sizes = (
                choose([0, 1, 7, 8, 9, 31, 33, 110, 119, 120, 200, 2111]) for _ in range(count)
            )
            return b"".join(self.field(1, self.random.randbytes(size)) for size in sizes)
        if kind == 2:
            values = [struct.pack("<f", self.random.uniform(-9, 9)) for _ in range(count)]
        else:
            numbers = (
                choose([1, -1]) * self.random.getrandbits(choose(range(64))) for _ in range(count)
            )
            values = [self.wire.varint(number, padding=self.use_variant()) for number in numbers]
        if self.use_variant():
            return b"".join((b"\x0d" if kind == 2 else b"\x08") + value for value in values)
        return self.field(1, b"".join(values)) if values or self.use_variant() else b""

    def feature(self, kind):
        if self.random.random() < 0.1:
            return self.unknown()
        overridden = (
            self.field(kind % 3 + 1, self.values(kind % 3 + 1)) if self.use_variant() else b""
        )
        runs = [self.values(kind) + self.unknown() for _ in range(1 + self.use_variant())]
        lists = [self.field(kind, b"".join(runs)) for _ in range(1 + self.use_variant())]
        return overridden + self.unknown() + b"".join(lists)

    def value(self, kind, is_list):
        if not is_list:
            return self.feature(kind)
        steps = (self.field(1, self.feature(kind)) for _ in range(self.random.randrange(4)))
        return b"".join(step + self.unknown() for step in steps)

    def entry(self, name, is_list):
        kind, key = KINDS[name[0]], self.field(1, name.encode())
        count = self.random.choice([0, 2]) if self.use_variant() else 1
        parts = [key, *(self.field(2, self.value(kind, is_list)) for _ in range(count))]
        if self.unknown_in_entries:
            parts.append(self.unknown())
        if self.use_variant():
            self.random.shuffle(parts)
        overridden_key = self.field(1, b"lost") if self.use_variant() else b""
        overridden_entry = b""
        if self.use_variant():
            overridden_entry = self.field(1, key + self.field(2, self.value(kind % 3 + 1, is_list)))
        return overridden_entry + self.field(1, overridden_key + b"".join(parts)) + self.unknown()

    def record(self, with_lists):
        sections = []
        for _ in range(1 + self.use_variant()):
            for is_list in (False, True)[: 1 + with_lists]:
                names = self.random.choices(NAMES, k=self.random.randrange(9))
                entries = b"".join(self.entry(name, is_list) for name in names)
                sections.append(self.field(1 + is_list, entries) + self.unknown())
        self.random.shuffle(sections)
        return b"".join(sections)

    def records(self, with_lists):
        context = self.wire.example({"i": 1})
        return [context, *(self.record(with_lists) for _ in range(self.random.randrange(30)))]


given_encodings = given(
    seed=st.integers(0, 1 << 32), variant_rate=st.sampled_from([0, 0.05, 0.3]), lists=st.booleans()
)


@pytest.mark.tfx
@settings(max_examples=150)
@given_encodings
def test_valid_encodings_match_tfx_bsl(wire, tfx_decode, seed, variant_rate, lists):
    records = RecordGenerator(wire, random.Random(seed), variant_rate).records(lists)
    table = decode_examples(records, batch_rows=16)
    table.validate(full=True)
    assert truncate_like_tfx_bsl(table) == to_rows(tfx_decode(records))

    selected = NAMES[seed % 3 :: 3]
    projected = decode_examples(records, columns=selected)
    assert projected == table.select([name for name in selected if name in table.column_names])


@given_encodings
def test_valid_encodings_match_protobuf(wire, tf, seed, variant_rate, lists):
    def values(feature):
        kind = feature.WhichOneof("kind")
        return kind and list(getattr(feature, kind).value)

    def row(record):
        message = tf.train.SequenceExample.FromString(record)
        actual = {name: values(item) for name, item in message.context.feature.items()}
        steps = message.feature_lists.feature_list.items()
        actual[SEQUENCE_COLUMN] = {name: list(map(values, item.feature)) for name, item in steps}
        return drop_nulls(actual)

    # Python's protobuf drops a map entry that has an unknown field.
    records = RecordGenerator(
        wire, random.Random(seed), variant_rate, unknown_in_entries=False
    ).records(lists)
    assert to_rows(decode_examples(records)) == list(map(row, records))


@pytest.fixture(scope="module")
def protobuf_row():
    """Return a function that parses a record with protobuf, treating maps as repeated entries."""
    messages = {
        "Example": {"context": "Map", "lists": "ListMap"},
        "Map": {"entry": "*Entry"},
        "Entry": {"key": "bytes", "value": "Feature"},
        "ListMap": {"entry": "*ListEntry"},
        "ListEntry": {"key": "bytes", "value": "Steps"},
        "Steps": {"step": "*Feature"},
        "Feature": {"b": "Bytes", "f": "Float", "i": "Int64"},
        **{name: {"value": f"*{name.lower()}"} for name in ("Bytes", "Float", "Int64")},
    }
    file = descriptor_pb2.FileDescriptorProto(name="example", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=key, number=number, label=3 if kind[0] == "*" else 1)
            if (kind := kind.lstrip("*")) in messages:
                field.type_name = kind
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    example = message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))

    def row(record, kinds):
        def values(location, feature):
            if kind := feature.WhichOneof("kind"):
                kinds.setdefault(location, set()).add(kind)
            return kind and list(getattr(feature, kind).value)

        parsed = example.FromString(record)
        context = {item.key.decode(): item.value for item in parsed.context.entry}
        lists = {item.key.decode(): item.value.step for item in parsed.lists.entry}
        steps = {name: [values((name,), step) for step in lists[name]] for name in lists}
        actual = {name: values(name, feature) for name, feature in context.items()}
        return drop_nulls(actual | {SEQUENCE_COLUMN: steps})

    return row


class Mutator(RecordGenerator):
    """Corrupts one field during generation, so that the enclosing lengths stay valid."""

    fields_left = -1

    def field(self, number, content):
        self.fields_left -= 1
        if self.fields_left:
            return super().field(number, content)
        if self.random.random() < 0.5:
            return super().field(number, self.mutate(content))
        return self.mutate(super().field(number, content))

    def mutate(self, data):
        choose = self.random.choice
        offset = choose(
            [0, 1, self.random.randint(0, len(data)), max(len(data) - choose([1, 2]), 0)]
        )
        byte = bytes(
            [choose([0, 1, 2, 8, 10, 11, 12, 13, 18, 26, 127, 128, 255, choose(range(256))])]
        )
        number = self.wire.varint(choose([-1, 1 << 31, 1 << 32, 1 << 63, len(data), 1 << 14]))
        added = choose(
            [b"", byte, byte, byte, byte * choose([2, 9, 11, 70]), number, data[: choose([3, 30])]]
        )
        return data[:offset] + added + data[offset + choose([0, 1, 1, 1, 2, len(data)]) :]

    def make_mutated_sequence(self, with_lists):
        """Return a record twice, which fills the prefix cache, and then a mutated copy."""
        state, self.fields_left = self.random.getstate(), -1
        record = self.record(with_lists)
        count = -1 - self.fields_left
        self.fields_left = self.random.randint(1, count)
        self.random.setstate(state)
        mutant = self.record(with_lists)
        return [record, record, self.mutate(mutant) if self.use_variant() else mutant]


def test_fuzzed_records_decode_as_in_protobuf_or_raise(wire, protobuf_row, fuzz, guarded_allocator):
    def check(rng):
        mutator, with_lists = (
            Mutator(wire, rng, rng.choice([0, 0, 0.1])),
            rng.random() < 0.3,
        )
        before = mutator.records(with_lists)[: rng.choice([1, 1, 30])]
        records, kinds = [*before, *mutator.make_mutated_sequence(with_lists)], {}
        try:
            expected = [protobuf_row(record, kinds) for record in records]
        except (DecodeError, UnicodeDecodeError):
            expected = None
        unwrap, batch_rows = rng.random() < 0.5, rng.choice([2, 999, 999])
        try:
            table = decode_examples(records, unwrap=unwrap, batch_rows=batch_rows)
        except tfrecord_io.RowError as error:
            assert error.row == len(records) - 1  # noqa: PT017
            assert expected is None or max(map(len, kinds.values())) > 1
            return "rejected"
        table.validate(full=True)
        if expected is None:
            return "lenient"  # Protobuf also rejects errors in overridden fields.
        for row in expected:
            scalars = (name for name in row if not table[name].type.num_fields)
            row |= {name: row[name][0] for name in scalars}
        assert repr(to_rows(table)) == repr(expected)  # NaN is not NaN.
        return "matched"

    assert fuzz(check, 150) >= {"matched", "rejected"}


@pytest.mark.tfx
@pytest.mark.parametrize("seed", range(3))
def test_mutated_payloads_decode_as_in_tfx_bsl_or_raise(wire, tfx_decode, write_file, seed):
    rng = random.Random(seed)
    generator, match_count = RecordGenerator(wire, rng, 0.02), 0
    for _ in range(400):
        record = generator.record(with_lists=rng.random() < 0.3) or b"\x0a\x00"
        mutant = bytearray(record)
        for _ in range(rng.choice([1, 1, 3])):
            mutant[rng.randrange(len(mutant))] = rng.choice([0, 2, 10, 18, 26, 127, 128, 255])
        records = [wire.example({"i": 1}), record, bytes(mutant[: rng.choice([None, None, -2])])]
        try:
            table = tfrecord_io.read_table(write_file(records), unwrap=False)
        except DataError as error:
            assert "record 2" in str(error)  # noqa: PT017
            continue
        table.validate(full=True)
        if "\0" in table.schema.to_string(truncate_metadata=False, element_size_limit=1 << 20):
            continue  # tfx-bsl truncates a name at a zero byte.
        try:
            expected = tfx_decode(records)
        except RuntimeError:
            continue  # tfx-bsl also rejects errors in overridden entries.
        assert repr(truncate_like_tfx_bsl(table)) == repr(to_rows(expected))  # NaN is not NaN.
        match_count += 1
    assert match_count > 50


@pytest.mark.parametrize(
    "feature",
    [
        b"\x12\x05\x0a\x03abc",
        b"\x1a\x03\x0a\x01\x80",
        b"\x1a\x0d\x0a\x0b" + b"\x80" * 10 + b"\x01",
        b"\x1a\x03\x0a\x05\x01",
        b"\x1a\x0b\x0a" + b"\xff" * 9 + b"\x01",
        b"\x3b\x08\x01",
        b"\x3c",
        b"\x3b\x44",
        b"\x3b\x43\x3c\x44",
        b"\x00\x00",
        b"\x0f",
    ],
    ids=lambda feature: feature.hex(),
)
def test_malformed_feature_error_names_record(wire, feature):
    malformed = wire.field(1, wire.field(1, wire.field(1, b"x") + wire.field(2, feature)))
    with pytest.raises(DataError, match=r"row 1: the record is not a tf\.Example"):
        decode_examples([wire.example({"x": 1}), malformed])


def test_an_entry_may_lack_its_key_or_its_value(wire):
    no_key = wire.field(1, wire.field(2, b"\x1a\x03\x0a\x01\x07"))
    no_value = wire.field(1, wire.field(1, b"x"))
    table = decode_examples([wire.field(1, no_key + no_value)])
    assert table.to_pylist() == [{"": [7], "x": None}]


def test_a_key_must_be_utf8(wire):
    with pytest.raises(DataError, match=r"not a tf\.Example"):
        decode_examples([wire.field(1, wire.field(1, wire.field(1, b"\xff")))])


def test_payload_example_ignores_feature_lists(wire):
    records = [wire.example({"a": 1}, {"s": [[1]]})]
    assert decode_examples(records, payload="example").to_pylist() == [{"a": [1]}]


def test_decode_examples_unifies_types_across_batches(wire):
    records = [wire.example({"a": 1, "b": 1}, {"s": [None]})]
    records.append(wire.example({"a": [1, 2], "b": 2}, {"s": [[1]], "t": []}))
    assert decode_examples(records, unwrap=True, batch_rows=1).to_pylist() == [
        {"a": [1], "b": 1, SEQUENCE_COLUMN: {"s": [None], "t": None}},
        {"a": [1, 2], "b": 2, SEQUENCE_COLUMN: {"s": [[1]], "t": []}},
    ]
