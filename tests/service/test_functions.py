"""The Python functions' signatures and help are true to the classes of their options."""

import pydoc
from inspect import Parameter, signature
from typing import get_args

import pytest

import nashduel_service
from nashduel_service import functions
from nashduel_service.schemas.catalogue import SCHEMAS
from nashduel_service.schemas.docstrings import choices
from nashduel_service.schemas.export import ExportOptions
from nashduel_service.schemas.leaderboard import LeaderboardOptions
from nashduel_service.schemas.simulations import SimulationRequest
from nashduel_service.schemas.training import TrainOptions

READING = {"data", "columns", "outcomes", "encoding"}
ENCODER = {"encoder_dir", "encoder_url", "encoder_model"}
EXPECTED = {
    name.replace("samples", "sample").replace("-", "_"): (
        schema.options,
        READING | ENCODER | {"responses", "responses_columns", "model"},
    )
    for name, schema in SCHEMAS.items()
} | {
    "export": (
        ExportOptions,
        READING | ENCODER | {"output", "responses", "responses_columns", "model"},
    ),
    "leaderboard": (LeaderboardOptions, READING | {"cluster"}),
    "simulate": (SimulationRequest, set()),
    "train": (TrainOptions, READING | ENCODER | {"output"}),
}


def keywords_of(function):
    """Its parameters, with those that `**shared` is declared to hold."""
    parameters = dict(signature(function).parameters)
    if shared := parameters.pop("shared", None):
        (declared,) = get_args(eval(shared.annotation, vars(functions)))
        for name, kind in declared.__annotations__.items():
            annotation = kind.__forward_arg__
            parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation)
    return parameters


@pytest.mark.parametrize("name", EXPECTED)
def test_the_keywords_are_the_options(name):
    function, (options, others) = getattr(nashduel_service, name), EXPECTED[name]
    parameters = keywords_of(function)
    joined = {"baseline", "samples", "samples_columns"} if name == "diversity" else set()
    assert parameters.keys() == options.model_fields.keys() | others | joined
    assert all(f"\n    {argument}: " in function.__doc__ for argument in parameters)
    for option, field in options.model_fields.items():
        # Any other default would override a saved request.
        assert parameters[option].default in (None, (), Parameter.empty)
        annotation = eval(parameters[option].annotation, vars(functions))
        if option != "psi":
            assert set(choices(annotation)) == set(choices(field.annotation))
        if field.annotation in (int, float, bool):
            assert annotation == field.annotation | None


def test_the_packages_help_lists_its_functions():
    text = pydoc.plain(pydoc.render_doc(nashduel_service))
    assert all(f"{name}(" in text for name in EXPECTED)


@pytest.mark.parametrize("keyword", ["colums", "prior", "shared"])
def test_a_keyword_that_a_function_lacks_is_refused(example, keyword):
    with pytest.raises(TypeError, match=rf"nash\(\) got an unexpected .* '{keyword}'"):
        nashduel_service.nash(example, **{keyword: 1})
