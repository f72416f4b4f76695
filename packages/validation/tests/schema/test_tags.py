from spanwise import validation


def test_tags_have_the_stored_names_and_values(compute_statistics):
    statistics = compute_statistics({"n": [1.5, 2.5] * 50, "w": ["a"] * 100, "c": [1] * 100})
    constraint = {"type": "float", "values": [1, 2], "min_domain_mass": 0.5, "unique": True}
    schema = validation.apply_constraints(validation.infer_schema(statistics), {"c": constraint})
    assert list(schema.annotation.tag) == ["spanwise:inferred=true"]
    assert {tag for feature in schema.feature for tag in feature.annotation.tag} == {
        "spanwise:inferred_presence=[1,0.8]",
        "spanwise:accepts_integers=true",
        "spanwise:inferred_domain_mass=0.8",
        "spanwise:inferred_lengths=[1]",
        "spanwise:inferred_range=[1.0,1.0]",
        "spanwise:inferred_range=[1.5,2.5]",
        'spanwise:inferred_type="BYTES"',
        'spanwise:inferred_type="FLOAT"',
        "spanwise:min_domain_mass=0.5",
        "spanwise:unique=true",
        "spanwise:values=[1,2]",
    }
