"""Row hashes that are stable across runs and releases. They assign rows to splits.

A hash depends on the logical value, not on the type that a reader inferred for its column:

- `1`, `1.0`, `True`, `"yes"`, `"1"`, `b"1.00"` and `[1]` are one value.
- A date, its midnight in any unit, and its ISO 8601 string are one value. The default zone is UTC.
- Null, NaN, `[]`, `""` and tokens such as `"NA"` are all missing, as is an absent column.

Equal hashes therefore do not prove that rows are equal. The hash is not cryptographic. Test
vectors freeze it.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from spanwise.core._errors import DataError
from spanwise.core.arrow.buffers import as_read_only, unpack_validity, view_values
from spanwise.core.arrow.conversion import make_string_array, make_string_scalar, to_arrow, to_numpy
from spanwise.core.arrow.memo import get_batch_memo
from spanwise.core.arrow.nested import flatten_list, flatten_struct, normalize_array
from spanwise.core.hashing import kernels
from spanwise.core.hashing.kernels import MISSING, Hashes

type _Field = tuple[str, pa.Array]
type _TokenTable = tuple[Hashes, np.uint64]
"""The `tokens` and `token_shift` of `kernels.hash_bytes`."""

_NO_TOKENS: _TokenTable = np.zeros((kernels.TOKEN_SLOT_COUNT, 2), np.uint64), np.uint64(0)

_EMPTY_BYTES = make_string_scalar(b"", pa.large_binary())
_GROUP_BYTES = 1 << 20
_GROUPED_TYPE_IDS = {
    pa.type_for_alias(name).id
    for name in ("bool", "int32", "int64", "float32", "float64", "string", "binary")
}

_INSTANT_SALT = 0x3C6EF372FE94F82B
_TIME_OF_DAY_SALT = 0xA54FF53A5F1D36F1
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400

_MISSING_TOKENS = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"),
    *("\\n", "?", "-", "--", ".", "\u2013", "\u2014"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_TOKEN_VALUES = {
    **dict.fromkeys(_MISSING_TOKENS, np.nan),
    **{"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0},
    **{sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")},
}
_INTEGER = r"^[+-]?\d{1,19}$"
_FRACTION = r"^[+-]?(\d+\.\d*|\.\d+|(\d+\.?\d*|\.\d+)[eE][+-]?\d{1,3})$"
_TIME_OF_DAY = r"(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<nanos>\d{1,9}))?)?"
_ZONE = r"(?: ?(?:Z|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?))?"
_INSTANT = rf"^(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)(?:[T ]{_TIME_OF_DAY}{_ZONE})?$"


def hash_rows(
    batch: pa.RecordBatch, columns: Iterable[str] | None = None, *, seed: int = 0
) -> Hashes:
    """Hash each row's column names and non-missing values, in `columns` or else all columns."""
    names = None if columns is None else set(columns)
    is_selected = [names is None or name in names for name in batch.schema.names]
    selected = list(itertools.compress(batch.schema.names, is_selected))
    memo, key = (
        get_batch_memo(batch),
        f"row hash {xxhash.xxh3_128_hexdigest(ascii(selected).encode())}",
    )
    if key not in memo:
        fields = zip(selected, itertools.compress(batch.columns, is_selected), strict=True)
        memo[key] = _sum_fields(fields, batch.num_rows)
    return _apply_seed(memo[key], seed)


def hash_keys(batch: pa.RecordBatch, keys: Sequence[str], *, seed: int = 0) -> Hashes:
    """Hash each row's values in the columns `keys`. A single key's name does not matter."""
    fields = (
        (str(index), batch.column(name))
        for index, name in enumerate(sorted(keys))
        if batch.schema.get_field_index(name) >= 0
    )
    return _apply_seed(_sum_fields(fields, batch.num_rows), seed)


def hash_row_indices(start: int, count: int, *, seed: int = 0) -> Hashes:
    """Hash `count` row indices from `start`. For one `seed`, all the hashes are distinct."""
    return _apply_seed(_mix_words(np.arange(start, start + count, dtype=np.uint64)), seed)


def hash_values(array: pa.Array) -> Hashes:
    """Hash each value; a missing one gives 0. A union or interval type raises `DataError`."""
    if array.null_count == len(array):
        return np.zeros(len(array), np.uint64)
    if isinstance(array, pa.ExtensionArray):
        return hash_values(array.storage)
    if pa.types.is_run_end_encoded(array.type):
        return hash_values(pc.run_end_decode(array))
    hashes = _hash_slots(array)
    if (validity := unpack_validity(array)) is not None:
        hashes *= validity
    return hashes


def _hash_slots(array: pa.Array) -> Hashes:
    """Hash each slot. The result for a null slot is unspecified."""
    data_type, types = array.type, pa.types
    if types.is_uint64(data_type) and pc.max(array).as_py() >= 2**63:
        return _hash_text(array.cast(pa.large_string()))
    if types.is_integer(data_type) or types.is_boolean(data_type):
        return _mix_words(view_values(array.cast(pa.int64()), np.uint64))
    if types.is_floating(data_type):
        return _hash_floats(view_values(array.cast(pa.float64()), np.float64))
    if types.is_decimal(data_type):
        return _hash_text(array.cast(pa.large_string()))
    if types.is_dictionary(data_type):
        indices = view_values(array.indices.cast(pa.int64()), np.int64)
        return hash_values(array.dictionary).take(indices, mode="clip")
    if types.is_struct(data_type):
        return _sum_fields(zip(data_type.names, flatten_struct(array), strict=True), len(array))
    if types.is_map(data_type):
        return _hash_lists(normalize_array(array))
    if hasattr(data_type, "value_type"):
        return _hash_lists(array)
    if types.is_union(data_type) or types.is_interval(data_type):
        raise DataError(
            f"values of type {data_type} cannot be hashed; convert or exclude the column"
        )
    return _hash_temporal(array) if types.is_temporal(data_type) else _hash_text(array)


def _sum_fields(fields: Iterable[_Field], row_count: int) -> Hashes:
    sums = np.zeros(row_count, np.uint64)
    for group in _group_fields(field for field in fields if field[1].null_count < row_count):
        names, arrays = zip(*group, strict=True)
        salts = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)
        try:
            hashes = hash_values(arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays))
        except DataError as error:
            raise DataError(f"in {names[0]!r}, {error}") from None
        kernels.add_fields(hashes, salts, sums)
    return sums


def _group_fields(fields: Iterable[_Field]) -> Iterator[list[_Field]]:
    """Group small fields by type for concatenation, because each array has a fixed cost."""
    pending: dict[pa.DataType, list[_Field]] = {}
    sizes: Counter[pa.DataType] = Counter()
    for field in fields:
        data_type, size = field[1].type, field[1].get_total_buffer_size()
        value_type = data_type.value_type if isinstance(data_type, pa.ListType) else data_type
        if value_type.id not in _GROUPED_TYPE_IDS or size > _GROUP_BYTES // 4:
            yield [field]
            continue
        pending.setdefault(data_type, []).append(field)
        sizes[data_type] += size
        if sizes[data_type] >= _GROUP_BYTES:
            del sizes[data_type]
            yield pending.pop(data_type)
    yield from pending.values()


def _hash_lists(array: pa.Array) -> Hashes:
    offsets = np.zeros(len(array) + 1, np.uint64)
    lengths = pc.list_value_length(array).fill_null(0).cast(pa.uint64())
    np.cumsum(view_values(lengths, np.uint64), out=offsets[1:])
    hashes = np.empty(len(array), np.uint64)
    kernels.hash_lists(hash_values(flatten_list(array)), offsets, hashes)
    return hashes


def _hash_floats(values: NDArray[np.float64]) -> Hashes:
    hashes, values = np.empty(len(values), np.uint64), as_read_only(values)
    kernels.hash_floats(values, values.view(np.uint64), hashes)
    return hashes


def _hash_temporal(array: pa.Array) -> Hashes:
    data_type = array.type
    ticks = view_values(array, np.dtype(f"int{data_type.bit_width}")).astype(np.int64, copy=False)
    if pa.types.is_date32(data_type):
        return _hash_times(ticks * _SECONDS_PER_DAY, 0, _INSTANT_SALT)
    per_second = _TICKS_PER_SECOND[getattr(data_type, "unit", "ms")]
    seconds = ticks // per_second
    nanos = (ticks - seconds * per_second) * (10**9 // per_second)
    is_instant = pa.types.is_timestamp(data_type) or pa.types.is_date(data_type)
    return _hash_times(seconds, nanos, _INSTANT_SALT if is_instant else _TIME_OF_DAY_SALT)


def _hash_times(seconds: NDArray[np.int64], nanos: Any, salt: int) -> Hashes:
    return _mix_words(_mix_words(seconds.view(np.uint64), salt) + np.asarray(nanos, np.uint64))


def _hash_text(array: pa.Array) -> Hashes:
    """Hash the bytes, then rehash the values that a reader could have parsed as another type."""
    array = array.cast(pa.large_binary())
    hashes, may_be_literal = _hash_bytes(array, _build_token_table())
    if len(rows := np.flatnonzero(may_be_literal)):
        candidates = array.take(to_arrow(rows)).fill_null(_EMPTY_BYTES).dictionary_encode()
        literal_hashes = _hash_literals(candidates.dictionary.cast(pa.large_string()))
        hashes[rows] = literal_hashes[view_values(candidates.indices, np.int32)]
    return hashes


def hash_strings(array: pa.Array, seed: int = 0) -> Hashes:
    """Hash the bytes of each string, without parsing it. The hash of a null is unspecified."""
    return _hash_bytes(array.cast(pa.large_binary()), seed=seed)[0]


def _hash_bytes(
    array: pa.Array, tokens: _TokenTable = _NO_TOKENS, seed: int = 0
) -> tuple[Hashes, NDArray[np.bool_]]:
    _, offsets, data = array.buffers()
    hashes, may_be_literal = np.empty(len(array), np.uint64), np.empty(len(array), np.bool_)
    kernels.hash_bytes(
        as_read_only(np.frombuffer(data or b"", np.uint8)),
        as_read_only(np.frombuffer(offsets, np.uint64, len(array) + 1, array.offset * 8)),
        np.uint64(seed),
        *tokens,
        tokens is not _NO_TOKENS,
        hashes,
        may_be_literal,
    )
    return hashes, may_be_literal


@functools.cache
def _build_token_table() -> _TokenTable:
    """Build a perfect hash table from each token's byte hash to the hash of its value."""
    cases = (str.lower, str.upper, str.title)
    variants = {case(token): value for token, value in _TOKEN_VALUES.items() for case in cases}
    variants |= dict.fromkeys(("NaN", "-NaN", "NaT"), np.nan)
    variant_hashes, _ = _hash_bytes(make_string_array(variants, pa.large_binary()))
    slots_by_shift = (variant_hashes >> np.arange(64, dtype=np.uint64)[:, None]) % len(
        _NO_TOKENS[0]
    )
    shift = next(i for i, slots in enumerate(slots_by_shift) if len(set(slots)) == len(slots))
    table, value_hashes = _NO_TOKENS[0].copy(), _hash_floats(np.array(list(variants.values())))
    table[slots_by_shift[shift]] = np.column_stack([variant_hashes, value_hashes])
    return table, np.uint64(shift)


def _hash_literals(text: pa.Array) -> Hashes:
    """Hash each string as the number or time that it represents, or else as bytes."""
    hashes, _ = _hash_bytes(text)
    text = pc.ascii_trim_whitespace(text)
    hashes[to_numpy(pc.binary_length(text), 1) == 0] = MISSING

    rows = _find_true_indices(pc.match_substring_regex(text, _INTEGER))
    integers = text.take(to_arrow(rows))
    magnitudes = view_values(pc.ascii_ltrim(integers, "+-").cast(pa.uint64()), np.uint64)
    negative = view_values(pc.starts_with(integers, "-").cast(pa.uint8()), np.uint8)
    is_in_range = magnitudes < np.uint64(2**63) + negative
    hashes[rows[is_in_range]] = _mix_words(np.where(negative, -magnitudes, magnitudes)[is_in_range])
    if len(rows) == len(text):
        return hashes

    rows = _find_true_indices(pc.match_substring_regex(text, _FRACTION))
    values = view_values(text.take(to_arrow(rows)).cast(pa.float64()), np.float64)
    finite = np.isfinite(values)  # Hexadecimal ids such as 1234e567 would all be infinity.
    hashes[rows[finite]] = _hash_floats(values[finite])

    formats = ("-", _INSTANT, _INSTANT_SALT), (":", f"^{_TIME_OF_DAY}$", _TIME_OF_DAY_SALT)
    for separator, pattern, salt in formats:
        # Looking for one character is much cheaper than compiling the pattern.
        if not pc.match_substring(text, separator).true_count:
            continue
        if len(rows := _find_true_indices(pc.match_substring_regex(text, pattern))):
            hashes[rows] = _hash_times(*_parse_times(text.take(to_arrow(rows)), pattern), salt)
    return hashes


def _parse_times(text: pa.Array, pattern: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return seconds and nanoseconds. Arrow's parser rejects an array with one invalid date."""
    groups = pc.extract_regex(text, pattern)

    def parse_group(name: str, digits: int = 2) -> NDArray[np.int64]:
        padded = pc.ascii_rpad(groups.field(name), digits, "0")
        return view_values(padded.cast(pa.int64()), np.int64)

    seconds = parse_group("hour") * 3600 + parse_group("minute") * 60 + parse_group("second")
    if "year" in groups.type.names:
        months = (parse_group("year") - 1970) * 12 + parse_group("month") - 1
        month_starts = months.astype("datetime64[M]").astype("datetime64[D]")
        days = month_starts.astype(np.int64) + parse_group("day") - 1
        zone = parse_group("zone_hour") * 3600 + parse_group("zone_minute") * 60
        zone[_find_true_indices(pc.starts_with(groups.field("sign"), "-"))] *= -1
        seconds += days * _SECONDS_PER_DAY - zone
    return seconds, parse_group("nanos", digits=9)


def _apply_seed(hashes: Hashes, seed: int) -> Hashes:
    return _mix_words(hashes, xxhash.xxh3_64_intdigest(b"%d" % seed))


def _mix_words(words: Hashes, salt: int = 0) -> Hashes:
    hashes = np.empty(len(words), np.uint64)
    kernels.mix_words(as_read_only(words), np.uint64(salt), hashes)
    return hashes


def _find_true_indices(mask: pa.Array) -> NDArray[np.uint64]:
    return view_values(pc.indices_nonzero(mask), np.uint64)
