import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError


def test_tfds_reads_a_top_level_translation(compare_with_tfds):
    examples = [{"en": "the cat", "de": "die Katze"}]
    features, loaded = compare_with_tfds(lambda module: module.Translation(("en", "de")), examples)
    assert (features.languages, loaded) == (["de", "en"], examples)


def test_tfds_reads_variable_languages(compare_with_tfds):
    features, loaded = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {"texts": module.TranslationVariableLanguages(["fr", "en", "de"])}
        ),
        [{"texts": {"fr": ["le chat", "la chatte"], "en": "the cat"}}, {"texts": {"de": "ja"}}],
    )
    assert features["texts"].languages == ["de", "en", "fr"]
    assert [text["translation"] for text in loaded[0]["texts"]] == [
        "the cat",
        "la chatte",
        "le chat",
    ]


@pytest.mark.parametrize(
    ("texts", "message"), [({"it": "sì"}, "but got 'it'"), ({"en": None}, "must map each language")]
)
def test_invalid_translation_is_rejected(build_examples, texts, message):
    with pytest.raises(DataError, match=message):
        build_examples({"x": sb.TranslationVariableLanguages(["en"])}, [{"x": texts}])
