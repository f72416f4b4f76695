"""Preprocessing that is run through both tf.Transform and Spanwise.

As a script it runs the cases through tf.Transform, which takes minutes, and records the results in
`tft_results.json`. Run it again, in `.envs/tfx`, after changing a case.
"""

import functools
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

ROWS = 240
ROWS_RECORDED = 24
RESULTS = Path(__file__).with_name("tft_results.json")
SPEC = {
    "x": tf.io.FixedLenFeature([], tf.float32),
    "heavy": tf.io.FixedLenFeature([], tf.float32),
    "flat": tf.io.FixedLenFeature([], tf.float32),
    "n": tf.io.FixedLenFeature([], tf.int64),
    "vec": tf.io.FixedLenFeature([3], tf.float32),
    "key": tf.io.FixedLenFeature([], tf.string),
    "word": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
    "weight": tf.io.FixedLenFeature([], tf.float32),
    "words": tf.io.VarLenFeature(tf.string),
    "list": tf.io.VarLenFeature(tf.float32),
    "list_keys": tf.io.VarLenFeature(tf.string),
    "ragged": tf.io.RaggedFeature(tf.float32, value_key="ragged"),
    "sparse": tf.io.SparseFeature("at", "value", tf.float32, 4),
}


def make_rows():
    random = np.random.default_rng(7)

    def floats(size=None, scale=1.0):
        return np.float32(random.normal(3, scale, size)).tolist()

    def words(size=None):
        return np.char.mod(b"w%d", np.minimum(random.zipf(1.4, size), 30)).tolist()

    made = []
    for _ in range(ROWS):
        label, length, z = int(random.integers(3)), int(random.integers(4)), random.normal()
        at = sorted(random.choice(4, random.integers(4), replace=False).tolist())
        made.append(
            {
                "x": floats(scale=2),
                "heavy": float(
                    np.float32(5 + 2 * z * np.exp((0.15 if z < 0 else 0.35) * z * z / 2))
                ),
                "flat": 2.0,
                "n": int(random.choice([2, 9, 10, 100, 7, -3, 55])),
                "vec": floats(3, np.array([1, 2, 5])),
                "key": b"k%d" % random.integers(3),
                "word": b"hint%d" % label if random.random() < 0.3 else words(1)[0],
                "label": label,
                "weight": float(random.integers(1, 9)) / 2,
                "words": words(random.integers(6)),
                "list": floats(length),
                "list_keys": [b"k%d" % k for k in random.integers(2, size=length)],
                "ragged": floats(random.integers(3)),
                "at": at,
                "value": floats(len(at)),
            }
        )
    return made


def make_cases(tft, f):
    """Return a function for each case name, which returns one or more tensors."""
    x, n, vec, key, word, words = (f[k] for k in ("x", "n", "vec", "key", "word", "words"))
    label, weight, heavy, more = f["label"], f["weight"], f["heavy"], tft.experimental

    def broadcast_to_rows(*constants):
        flat = tf.concat([tf.reshape(tf.cast(c, tf.float32), [-1]) for c in constants], 0)
        tiled = tf.tile(flat[None], [tf.shape(x)[0], 1])
        return (
            tiled if flat.shape[0] is not None else tf.RaggedTensor.from_tensor(tiled).to_sparse()
        )

    def reductions(values, reduce_instance_dims):
        return broadcast_to_rows(
            *(
                g(values, reduce_instance_dims)
                for g in (tft.min, tft.max, tft.sum, tft.size, tft.mean, tft.var)
            )
        )

    def ids(values, **options):
        return tft.compute_and_apply_vocabulary(values, **options)

    @functools.cache
    def word_ids():
        return ids(words, top_k=12)

    def sized():
        tft.vocabulary(word, top_k=9, vocab_filename="sized")
        buckets = tft.get_num_buckets_for_transformed_feature(ids(key, num_oov_buckets=2))
        return broadcast_to_rows(more.get_vocabulary_size_by_name("sized"), buckets)

    def custom_lookup(tokens, path):
        index = tf.lookup.TextFileIndex
        source = tf.lookup.TextFileInitializer(
            path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        table = tf.lookup.StaticHashTable(source, -1)
        return table.lookup(tokens), table.size()

    def true_sparse():
        doubled = tf.SparseTensor(f["list"].indices, f["list"].values * 2, f["list"].dense_shape)
        more.annotate_sparse_output_shape(doubled, [5])
        more.annotate_true_sparse_output(doubled)
        return doubled

    def counted_keys():
        keys, counts = tft.count_per_key(key)
        return broadcast_to_rows(tf.strings.to_hash_bucket_fast(keys, 1000), counts)

    matrix = tf.stack([x, heavy, x + vec[:, 0]], 1)
    return {
        "reductions": lambda: reductions(x, True),
        "reductions_int": lambda: reductions(n, True),
        "reductions_elementwise": lambda: reductions(vec, False),
        "reductions_list": lambda: reductions(f["list"], True),
        "reductions_ragged": lambda: reductions(f["ragged"], True),
        "reductions_sparse_elementwise": lambda: reductions(f["sparse"], False),
        "quantiles": lambda: broadcast_to_rows(
            tft.quantiles(x, 7, 0.0001), tft.quantiles(n, 5, 0.0001)
        ),
        "quantiles_weighted": lambda: broadcast_to_rows(tft.quantiles(x, 4, 0.0001, weight)),
        "quantiles_elementwise": lambda: broadcast_to_rows(
            tft.quantiles(vec, 4, 0.0001, None, False)
        ),
        "histogram": lambda: broadcast_to_rows(*tft.histogram(x, [-2.0, 1.0, 2.5, 9.0])),
        "histogram_default": lambda: broadcast_to_rows(*tft.histogram(x / 8)),
        "histogram_even": lambda: broadcast_to_rows(*tft.histogram(n, 6)),
        "histogram_categorical": lambda: broadcast_to_rows(*tft.histogram(n, categorical=True)),
        "count_per_key": counted_keys,
        "covariance": lambda: broadcast_to_rows(tft.covariance(matrix, tf.float64)),
        "pca": lambda: broadcast_to_rows(tf.abs(tft.pca(matrix, 2, tf.float64))),
        "tukey": lambda: broadcast_to_rows(
            tft.tukey_location(heavy), tft.tukey_scale(heavy), *tft.tukey_h_params(heavy)
        ),
        "tukey_mirrored": lambda: broadcast_to_rows(*tft.tukey_h_params(-tf.exp(x / 3))),
        "gaussian": lambda: (tft.scale_to_gaussian(heavy), tft.scale_to_gaussian(weight)),
        "gaussian_elementwise": lambda: tft.scale_to_gaussian(tf.stack([heavy, weight], 1), True),
        "z_score": lambda: [
            tft.scale_to_z_score(f[k]) for k in ("x", "n", "flat", "vec", "list", "ragged")
        ],
        "z_score_elementwise": lambda: (
            tft.scale_to_z_score(vec, True),
            tft.sparse_tensor_to_dense_with_shape(
                tft.scale_to_z_score(f["sparse"], True), [None, 4]
            ),
        ),
        "z_score_per_key": lambda: (
            tft.scale_to_z_score_per_key(x, key),
            tft.scale_to_z_score_per_key(vec, key, elementwise=True),
            tft.scale_to_z_score_per_key(f["list"], f["list_keys"]),
            tft.scale_to_z_score_per_key(f["list"], key),
            tft.scale_to_z_score_per_key(x, key, key_vocabulary_filename="by_key"),
        ),
        "min_max": lambda: (
            tft.scale_by_min_max(x, -1, 3),
            tft.scale_by_min_max(f["flat"], -1, 3),
            tft.scale_to_0_1(n),
            tft.scale_to_0_1(vec, elementwise=True),
            tft.scale_to_0_1(f["list"]),
        ),
        "min_max_per_key": lambda: (
            tft.scale_by_min_max_per_key(x, key, -1, 1),
            tft.scale_to_0_1_per_key(f["list"], f["list_keys"]),
        ),
        "bucketize": lambda: (
            *(tft.bucketize(f[k], 5, 0.0001) for k in ("x", "n", "flat", "list", "ragged")),
            tft.bucketize(x, 4, 0.0001, weights=weight),
            tft.bucketize(vec, 3, 0.0001, elementwise=True),
        ),
        "bucketize_per_key": lambda: tft.bucketize_per_key(x, key, 4, 0.0001),
        "apply_buckets": lambda: (
            tft.apply_buckets(x, [[0.0, 2.5, 4.0]]),
            tft.apply_buckets(n, [[2, 10]]),
            tft.apply_buckets(f["list"], tft.quantiles(x, 3, 0.0001)),
        ),
        "interpolation": lambda: (
            tft.apply_buckets_with_interpolation(x, [[0.0, 2.5, 2.5, 6.0]]),
            tft.apply_buckets_with_interpolation(x, [[3.0]]),
            tft.apply_buckets_with_interpolation(n, tft.quantiles(n, 6, 0.0001)),
        ),
        "density": lambda: (
            tft.estimated_probability_density(x, 6),
            tft.estimated_probability_density(word, categorical=True),
        ),
        "vocabulary": lambda: (ids(word, vocab_filename="plain words"), ids(n), ids(words)),
        "vocabulary_pruned": lambda: (
            ids(word, top_k=5, default_value=-7),
            ids(word, frequency_threshold=4, num_oov_buckets=1),
            ids(word, top_k=4, num_oov_buckets=5),
            ids(n, top_k=2, num_oov_buckets=5),
        ),
        "vocabulary_weighted": lambda: ids(word, weights=weight, frequency_threshold=5),
        "vocabulary_labelled": lambda: (
            ids(word, labels=label, top_k=6),
            ids(word, labels=label, use_adjusted_mutual_info=True, top_k=6),
            ids(word, labels=label, weights=weight, min_diff_from_avg=2, top_k=6),
        ),
        "vocabulary_coverage": lambda: ids(word, top_k=2, coverage_top_k=1, key_fn=len),
        "vocabulary_shuffled": lambda: ids(word, top_k=9, fingerprint_shuffle=True),
        "vocabulary_reserved": lambda: ids(word, top_k=5, reserved_tokens=["<pad>", "w2"]),
        "vocabulary_files": lambda: (
            ids(word, store_frequency=True, vocab_filename="counted"),
            ids(word, file_format="tfrecord_gzip", vocab_filename="records"),
        ),
        "vocabulary_applied": lambda: tft.apply_vocabulary(words, tft.vocabulary(word)),
        "vocabulary_own_lookup": lambda: tft.apply_vocabulary(
            word, tft.vocabulary(word, top_k=4), lookup_fn=custom_lookup
        ),
        "vocabulary_approximate": lambda: more.compute_and_apply_approximate_vocabulary(
            word, top_k=40
        ),
        "vocabulary_sizes": sized,
        "hash": lambda: (tft.hash_strings(word, 11), tft.hash_strings(words, 11, key=[3, 4])),
        "ngrams": lambda: (tft.ngrams(words, (1, 3), "+"), tft.bag_of_words(words, (2, 2), " ")),
        "word_count": lambda: (tft.word_count(words), tft.word_count(f["ragged"])),
        "tfidf": lambda: (*tft.tfidf(word_ids(), 13), tft.tfidf(word_ids(), 13, False)[1]),
        "idf": lambda: (
            more.document_frequency(word_ids(), 13),
            more.idf(word_ids(), 13),
            more.idf(word_ids(), 13, smooth=False, add_baseline=False),
        ),
        "layouts": lambda: (
            tft.deduplicate_tensor_per_row(words),
            tft.sparse_tensor_to_dense_with_shape(f["list"], [None, 4], -1.0),
            tft.sparse_tensor_to_dense_with_shape(
                tft.sparse_tensor_left_align(f["sparse"]), [None, 4]
            ),
            tf.SparseTensor(
                words.indices, tft.segment_indices(words.indices[:, 0]), words.dense_shape
            ),
        ),
        "true_sparse": true_sparse,
        "two_passes": lambda: tft.scale_to_0_1(tf.abs(x - tft.mean(x))),
    }


def make_preprocessing_fn(tft, job=None):
    def preprocessing_fn(features):
        outputs = {}
        for name, case in make_cases(tft, features).items():
            if job in (None, get_job(name)):
                for number, tensor in enumerate(tf.nest.flatten(case())):
                    outputs[f"{name}.{number}"] = tensor
        return outputs

    return preprocessing_fn


# tf.Transform's run time is superlinear in the graph size, so the cases are split into jobs.
JOBS = {
    "deep": ("histogram_even", "density", "tfidf", "idf", "two_passes"),
    "tables": ("vocabulary_own", "vocabulary_files", "vocabulary_sizes", "vocabulary_app"),
    "ranking": (
        "vocabulary_labelled",
        "vocabulary_coverage",
        "vocabulary_shuffled",
        "vocabulary_w",
    ),
    "vocabularies": ("vocabulary",),
    "buckets": ("quantiles", "bucketize", "apply_buckets", "interpolation", "histogram", "count"),
    "keyed": ("z_score_per_key", "min_max_per_key"),
    "scalers": ("z_score", "min_max"),
    "tails": ("tukey", "gaussian"),
    "rest": ("",),
}


def get_job(name):
    return next(job for job, prefixes in JOBS.items() if name.startswith(prefixes))


def record_results(job, directory):
    """Record each output's first rows, type, shape and id range, and the named vocabularies."""
    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    def save(transformed):
        first = transformed[:ROWS_RECORDED]
        columns = {key: [np.asarray(row[key]).tolist() for row in first] for key in first[0]}
        (directory / "rows.json").write_text(json.dumps(columns, default=bytes.decode))

    metadata = tft.DatasetMetadata.from_feature_spec(SPEC)
    context = tft_beam.Context(str(directory / "work"), desired_batch_size=ROWS)
    with beam.Pipeline("FnApiRunner") as pipeline, context:
        data = pipeline | beam.Create(make_rows(), reshuffle=False), metadata
        analysis = tft_beam.AnalyzeAndTransformDataset(make_preprocessing_fn(tft, job))
        (transformed, _), fitted = data | analysis
        _ = fitted | tft_beam.WriteTransformFn(str(directory))
        _ = transformed | beam.combiners.ToList() | beam.Map(save)
    text = (directory / "rows.json").read_text()
    schema = tft.TFTransformOutput(str(directory)).transformed_metadata.schema
    assets = directory / "transform_fn" / "assets"
    return {
        "outputs": json.loads(text, parse_float=lambda number: float(f"{float(number):.7g}")),
        "features": {feature.name: summarize_feature(feature) for feature in schema.feature},
        "files": {
            n: (assets / n).read_text() for n in ("plain-words", "counted") if (assets / n).exists()
        },
    }


def summarize_feature(feature):
    shape = [dim.size for dim in feature.shape.dim] if feature.HasField("shape") else None
    domain = feature.int_domain
    return [
        feature.type,
        shape,
        [domain.min, domain.max] if feature.HasField("int_domain") else None,
    ]


if __name__ == "__main__":
    results = {"outputs": {}, "features": {}, "files": {}}
    for job in JOBS:
        with tempfile.TemporaryDirectory() as directory:
            for part, found in record_results(job, Path(directory)).items():
                results[part] |= found
        RESULTS.write_text(json.dumps(results, sort_keys=True, separators=(",", ":")) + "\n")
    os._exit(0)  # tf.Transform can crash while the interpreter shuts down.
