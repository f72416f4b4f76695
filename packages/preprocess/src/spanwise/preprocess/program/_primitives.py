"""The primitive operations that every back end implements.

Any value may be missing. Unless a primitive states otherwise, it works value by value, repeats a
scalar operand for each value of a list operand, and returns a missing value where any operand is
missing. NaN is an ordinary value.
"""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from spanwise.preprocess.program._signature import Input

type Function = Literal[
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "modulo",
    "less",
    "equal",
    "select",
    "log",
    "log1p",
    "exp",
    "is_finite",
]

UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x30FF),  # Hiragana, Katakana
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)
"""Inclusive code point ranges of the scripts that put no spaces between words."""
UNSPACED_CLASS = "".join(rf"\x{{{first:X}}}-\x{{{last:X}}}" for first, last in UNSPACED_RANGES)
"""`UNSPACED_RANGES` as the contents of an RE2 character class."""


@dataclass(frozen=True)
class Read:
    """The values of `input`, in the node's dtype: `input.dtype`, or float64 for any number.

    A null scalar is missing. A null list is empty, and null list items are dropped.
    """

    input: Input


@dataclass(frozen=True)
class Constant:
    """The same scalar in every row."""

    value: int | float | bytes


@dataclass(frozen=True)
class Cast:
    """Conversion to the node's dtype. Floats round, uint64 wraps, and integers become decimal text.

    A float is never cast to an integer or a string.
    """


@dataclass(frozen=True)
class Elementwise:
    """The NumPy function of that name, with IEEE 754 results. `select` is `numpy.where`.

    The operands have one dtype, apart from the condition of `select`. `floor_divide` and `modulo`
    take int64 and a positive divisor, and round toward negative infinity.
    """

    function: Function


@dataclass(frozen=True)
class KeepIf:
    """The first operand where the second is true, else missing. Lists keep their length."""


@dataclass(frozen=True)
class Coalesce:
    """The first operand, or the second (a `Constant`) where the first is missing."""


@dataclass(frozen=True)
class IsMissing:
    """An int64 scalar for each row: 1 if it has no value that is present, otherwise 0."""


@dataclass(frozen=True, eq=False)
class Lookup:
    """The index of the operand in the distinct `keys`, or `len(keys)` if it is not among them."""

    keys: pa.Array
    """Of type int64 or large_binary."""


@dataclass(frozen=True, eq=False)
class Gather:
    """`table[operand]`. The operand is always a valid index."""

    table: pa.Array
    """Of type int64 or float64."""


@dataclass(frozen=True, eq=False)
class Search:
    """The number of boundaries that the operand is not less than, so that NaN comes last.

    `boundaries` consists of sorted rows of `width` values of the operand's dtype, int64 or
    float64. A second operand selects the row; without one there is a single row.
    """

    boundaries: pa.Array
    width: int


@dataclass(frozen=True)
class Hash:
    """FarmHash Fingerprint64 of a string modulo `bucket_count`, as `to_hash_bucket_fast`."""

    bucket_count: int


@dataclass(frozen=True)
class Join:
    """The scalar string operands, concatenated with `separator` between them."""

    separator: str


@dataclass(frozen=True)
class Lowercase:
    """Unicode's full, locale-independent lowercase mapping, as `str.lower`."""


@dataclass(frozen=True)
class Tokenize:
    """One list for each row, of the maximal runs of letters, marks and numbers in its strings.

    With `split_unspaced`, each such character in `UNSPACED_RANGES` is a token by itself.
    """

    split_unspaced: bool


@dataclass(frozen=True)
class NGrams:
    """One list for each row, of its runs of 1 to `max_length` strings joined by spaces.

    They are ordered by start index and then by length.
    """

    max_length: int


@dataclass(frozen=True)
class OneHot:
    """Float32 indicators of `depth` ids, never missing. A missing or negative id sets none.

    A fixed shape gains a last dimension. A variable-length list gives one multi-hot vector.
    """

    depth: int


@dataclass(frozen=True)
class Concatenate:
    """One float32 vector for each row, of the flattened float32 operands. Missing becomes NaN."""


@dataclass(frozen=True)
class TrainingSwitch:
    """The first operand, or the second for training rows. `Program.resolve` removes it."""


@dataclass(frozen=True)
class Fold:
    """A hash of the scalar operands modulo `fold_count`, never missing. Only for training rows."""

    fold_count: int


type Primitive = (
    Read
    | Constant
    | Cast
    | Elementwise
    | KeepIf
    | Coalesce
    | IsMissing
    | Lookup
    | Gather
    | Search
    | Hash
    | Join
    | Lowercase
    | Tokenize
    | NGrams
    | OneHot
    | Concatenate
    | TrainingSwitch
    | Fold
)
