"""A template that reads what is not there says what is."""

import pytest

import tenfour
from tenfour.flows.definition.templates import Template


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ input.query }}", "there is no field 'query' (the fields are: question, hits)"),
        ("About {{ input['query'] }}", "there is no field 'query' (the fields are: question, hits)"),
        ("{{ input.hits.results }}", "a list has no field 'results'"),
    ],
)
def test_a_missing_field_is_explained(source, cause):
    with pytest.raises(tenfour.Invalid) as refused:
        Template(source).as_json({"input": {"question": "?", "hits": []}})
    assert cause in str(refused.value)
