"""The JSON that describes a policy: layer specs, and the spec that goes with an ONNX file."""

from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json

from actline.errors import ActlineError, explain
from actline.policy.interface import Frozen

FLOAT32_MAX = float(np.finfo(np.float32).max)
LAYER_FIELDS = ("in_dim", "out_dim", "weights", "biases")


def _fits_float32(values: list[float]) -> list[float]:
    if max(values) > FLOAT32_MAX or min(values) < -FLOAT32_MAX:
        raise ValueError("a number is too large to be finite in float32")
    return values


def _nesting(weights: Any) -> str:
    nested = isinstance(weights, list) and weights and isinstance(weights[0], list)
    return "nested" if nested else "flat"


def _any_case(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


def _by_name(actions: Any) -> Any:
    names = [actions] if isinstance(actions, str) else actions
    return {str(name): {} for name in names} if isinstance(names, list) else names


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Vector = Annotated[list[Number], Field(min_length=1, fail_fast=True), AfterValidator(_fits_float32)]
Weights = Annotated[
    Annotated[Vector, Tag("flat")] | Annotated[list[Vector], Field(fail_fast=True), Tag("nested")],
    Discriminator(_nesting),
]
Size = Annotated[int, Field(gt=0)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
AnyCase = BeforeValidator(_any_case)
Output = Annotated[Literal["tanh", "linear", "argmax", "rescale", "mean", "tanh_mean"], AnyCase]
Activation = Annotated[Literal["relu", "tanh", "elu", "silu", "gelu"], AnyCase]


class Probe(Frozen):
    """Observations, and the actions that the policy must give for them. Lists, or lists by name."""

    obs: Any
    actions: Any


class Head(Frozen):
    """How one output of a network becomes an action."""

    output: Output | None = None
    action_low: Vector | None = None
    action_high: Vector | None = None
    action_names: tuple[str, ...] | None = None
    action_start: Annotated[int, Field(gt=-(2**30), lt=2**30)] = 0
    action_branches: Annotated[tuple[Size, ...], Field(min_length=1)] | None = None
    """Splits the scores of an argmax into several choices, as in a MultiDiscrete space."""

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        low, high = self.action_low or [], self.action_high or []
        if len(low) != len(high):
            raise ValueError("action_low and action_high must come together and be equally long")
        if any(bottom > top for bottom, top in zip(low, high, strict=True)):
            raise ValueError("action_low must not be above action_high")
        if low and self.output == "argmax":
            raise ValueError("an argmax output takes no action_low or action_high")
        if low and self.output is None:
            raise ValueError(
                'action bounds need an `output`: "linear" clips to them, "rescale" stretches '
                '[-1, 1] to them, "tanh" squashes first and then stretches'
            )
        if self.output != "argmax" and (self.action_start or self.action_branches):
            raise ValueError('action_start and action_branches need "output": "argmax"')
        return self


class InputSpec(Frozen):
    shape: tuple[Size, ...] | None = None
    """The shape of one row, where the file leaves it open or declares it wrongly."""
    default: Number | None = None


class Spec(Head):
    """What the weights alone do not say."""

    obs_mean: Vector | None = None
    obs_std: Vector | None = None
    obs_clip: Annotated[Number, Field(gt=0, le=FLOAT32_MAX)] | None = None
    obs_names: tuple[str, ...] | None = None
    obs_min: Vector | dict[str, Vector] | None = None
    obs_max: Vector | dict[str, Vector] | None = None
    """The range seen in training, for drift reports. By name where there are several inputs."""

    inputs: dict[str, InputSpec] = Field(default_factory=dict)
    actions: Annotated[dict[str, Head], BeforeValidator(_by_name)] = Field(default_factory=dict)
    """The graph outputs to serve: a name, a list of names, or a head for each name."""
    state: dict[str, str] | None = None
    """Each recurrent input, and the output that holds its next value."""

    run: Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00]*$")] | None = None
    attempt: Count = 0
    step: Count | None = None
    probe: Probe | None = None

    @model_validator(mode="after")
    def _check_std(self) -> Self:
        if self.obs_std and np.float32(min(self.obs_std)) <= 0:
            raise ValueError("obs_std must be positive: observations are divided by it")
        return self


class Layer(Frozen):
    in_dim: Size
    out_dim: Size
    weights: Weights
    biases: Vector

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, layer: Any) -> Any:
        if not isinstance(layer, list):
            return layer
        if len(layer) != len(LAYER_FIELDS):
            raise ValueError(f"expected [{', '.join(LAYER_FIELDS)}], got {len(layer)} items")
        return dict(zip(LAYER_FIELDS, layer, strict=True))


class LayerSpec(Spec):
    """A multilayer perceptron, written out."""

    layers: Annotated[list[Layer], Field(min_length=1, fail_fast=True)]
    layout: Literal["in_out", "out_in"]
    activation: Activation = "relu"
    output: Output = "tanh"


def read_fields(text: bytes, what: str = "the spec") -> dict[str, Any]:
    """Parse a JSON object. RelayRL's bare list of layers becomes the object that it stands for."""
    try:
        fields = from_json(text.decode("utf-8-sig"))
    except ValueError as error:
        raise ActlineError(f"{what} is not valid UTF-8 JSON: {error}", "bad_json") from None
    if isinstance(fields, list) and fields and isinstance(fields[0], list):
        return {"layers": fields, "layout": "in_out"}
    if not isinstance(fields, dict):
        raise bad_spec(
            f"{what} must be a JSON object, or a list of [{', '.join(LAYER_FIELDS)}] lists"
        )
    return fields


SpecT = TypeVar("SpecT", bound=Spec)


def validate(kind: type[SpecT], fields: dict[str, Any]) -> SpecT:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise bad_spec(explain(error)) from None


def bad_spec(message: str) -> ActlineError:
    return ActlineError(message, "bad_spec")
