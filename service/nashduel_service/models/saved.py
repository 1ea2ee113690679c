"""A model's folder: weights in safetensors, and versioned JSON.

Loading one runs no code.
"""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import jax
import msgspec
import numpy as np
import safetensors.numpy
from flax import nnx
from numpy.typing import NDArray

from nashduel.models import PreferenceHead, RewardHead
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError, quote, shorten
from nashduel_service.models.encoder import Encoder
from nashduel_service.models.fingerprints import AXES, Fingerprints, Seen
from nashduel_service.models.identity import Identity
from nashduel_service.models.model import Folds, Model
from nashduel_service.schemas.settings import EncoderSettings
from nashduel_service.schemas.training import Kind

FORMAT, VERSION = "nashduel-model", 2
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
_AGAIN = "copy the folder again, or train again"

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]
_SizeOrZero = Annotated[int, msgspec.Meta(ge=0, le=2**20)]

_log = logging.getLogger(__name__)


class Shape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    dimensions: _Size
    prompt_dimensions: _SizeOrZero
    hidden: _Size
    rank: _Size

    def build(self, seed: int = 0) -> RewardHead:
        head = RewardHead if self.kind == "reward" else PreferenceHead
        sizes = self.dimensions, self.prompt_dimensions, self.hidden, self.rank
        return head(*sizes, rngs=nnx.Rngs(seed))


class _Version(msgspec.Struct):
    """What every version starts with."""

    format: str
    version: int


class _FoldSizes(msgspec.Struct, forbid_unknown_fields=True):
    """How many heads there are beside the main one, and how many fingerprints."""

    heads: _Size
    prompts: int
    responses: int


class _Description(_Version):
    head: Shape
    weights_sha256: str
    training: dict[str, Any]
    """For people: nothing reads it."""
    encoder: Identity | None
    folds: _FoldSizes | None = None
    """Since version 2."""


def write(
    folder: Path,
    shape: Shape,
    head: RewardHead,
    encoder: Encoder[Any] | None,
    training: Mapping[str, Any],
    folds: Folds | None = None,
) -> None:
    """Make the new `folder`, and save a model in it. `training` is a report for people to read."""
    weights = safetensors.numpy.save(_tensors(head, folds))
    identity = Identity.of(encoder) if encoder else None
    description = _Description(FORMAT, VERSION, shape, _hash(weights), dict(training), identity)
    if folds:
        counts = len(folds.seen.prompts.fold), len(folds.seen.responses.fold)
        description.folds = _FoldSizes(len(folds.heads), *counts)
    folder.mkdir()
    (folder / WEIGHTS).write_bytes(weights)
    text = msgspec.json.format(msgspec.json.encode(description))
    (folder / DESCRIPTION).write_bytes(text + b"\n")


def load(
    folder: Path,
    encoder: EncoderSettings = EncoderSettings(),  # noqa: B008
    engine: Engine | None = None,
) -> Model:
    """Open a model that `nashduel train` saved, in any format version up to this release's.

    Args:
        folder: The model's folder.
        encoder: Where to find the encoder that it was trained with.
        engine: Runs the model. By default, the one that the Python functions share.

    Returns:
        The model, with its encoder open and checked.

    Raises:
        InputError: If the folder is damaged, foreign or newer, or the encoder is another one.
    """
    try:
        description = _describe(folder)
        head, folds = _restore(description, _read(folder, WEIGHTS))
        opened = description.encoder.open(encoder) if description.encoder else None
    except InputError as error:
        raise InputError(error.fault, error.source or str(folder)) from None
    if description.version == 1:
        message = "%s cannot recognise its training prompts; train again to judge them out of fold"
        _log.warning(message, quote(str(folder)))
    hashed = description.head, description.weights_sha256, description.encoder
    return Model(head, opened, _hash(msgspec.json.encode(hashed)), folds, engine)


def is_model(folder: Path) -> bool:
    """Whether it is a model of any version, and holds nothing else."""
    try:
        _version_of(_read(folder, DESCRIPTION))
        return {path.name for path in folder.iterdir()} <= {DESCRIPTION, WEIGHTS}
    except (InputError, OSError):
        return False


def _describe(folder: Path) -> _Description:
    if not folder.is_dir():
        raise InputError("is not a folder; give the one that `nashduel train` wrote")
    text = _read(folder, DESCRIPTION)
    if not 1 <= (version := _version_of(text).version) <= VERSION:
        message = f"has format version {version}, and this release reads 1 to {VERSION}"
        raise InputError(f"{message}; upgrade nashduel")
    try:
        description = msgspec.json.decode(text, type=_Description)
    except msgspec.DecodeError as error:
        raise InputError(f"{DESCRIPTION} is damaged: {shorten(str(error), 120)}") from None
    head, encoder = description.head, description.encoder
    sizes = {head.dimensions, head.prompt_dimensions} - {0}
    if encoder and sizes != {len(encoder.probe)}:
        raise InputError(f"{DESCRIPTION} is damaged: the encoder and the head differ in size")
    return description


def _version_of(text: bytes) -> _Version:
    try:
        found = msgspec.json.decode(text, type=_Version)
    except msgspec.ValidationError:
        found = None
    except (ValueError, RecursionError):
        raise InputError(f"{DESCRIPTION} is damaged or cut short; {_AGAIN}") from None
    if found is None or found.format != FORMAT:
        raise InputError(f"is not a nashduel model: its {DESCRIPTION} is another program's")
    return found


def _read(folder: Path, name: str) -> bytes:
    try:
        if (path := folder / name).is_file():
            # Kubernetes mounts files as links that stay within the folder.
            if not path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{name} is a link out of the folder; copy the file itself")
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from None
    raise InputError(f"is not a whole nashduel model: it has no {name}")


def _restore(description: _Description, weights: bytes) -> tuple[RewardHead, Folds | None]:
    if _hash(weights) != description.weights_sha256:
        raise InputError(f"{WEIGHTS} is cut short, damaged or another model's; {_AGAIN}")
    try:
        tensors = safetensors.numpy.load(weights)
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise InputError(f"{WEIGHTS} is not safetensors in float32; {_AGAIN}") from None
    shape, sizes = description.head, description.folds
    # Only shapes are built, so sizes that the weights do not bear out cost no memory.
    graph, state = nnx.split(nnx.eval_shape(shape.build))

    def take(name: str, shape: tuple[int, ...], dtype: str = "float32") -> NDArray[Any]:
        if name not in tensors:
            raise _differ_on(name)
        _check_tensor(name, tensors[name], shape, dtype)
        return tensors.pop(name)

    def head(prefix: str) -> RewardHead:
        leaves = [take(prefix + name, x.shape) for name, x in _named(state).items()]
        restored = jax.tree.unflatten(jax.tree.structure(state), leaves)
        return nnx.merge(graph, jax.device_put(restored))

    def fingerprints(prefix: str, count: int, dimensions: int, heads: int) -> Fingerprints:
        fold = take(f"{prefix}fold", (count,), "int8")
        if ((fold < -1) | (fold >= heads)).any():
            raise InputError(f"the tensor {prefix}fold names a fold that has no head; {_AGAIN}")
        return Fingerprints(
            take(f"{prefix}centre", (dimensions,)),
            take(f"{prefix}axes", (dimensions, AXES)),
            take(f"{prefix}hashes", (count, AXES)),
            fold,
        )

    whole, folds = head(""), None
    if sizes:
        seen = Seen(
            fingerprints("seen.prompts.", sizes.prompts, shape.prompt_dimensions, sizes.heads),
            fingerprints("seen.responses.", sizes.responses, shape.dimensions, sizes.heads),
        )
        folds = Folds([head(f"folds.{k}.") for k in range(sizes.heads)], seen)
    if tensors:
        raise _differ_on(min(tensors))
    return whole, folds


def _differ_on(name: str) -> InputError:
    return InputError(f"{WEIGHTS} and {DESCRIPTION} differ on having the tensor {quote(name)}")


def _check_tensor(name: str, tensor: NDArray[Any], shape: tuple[int, ...], dtype: str) -> None:
    if tensor.shape != shape or tensor.dtype != dtype:
        found = f"{tensor.dtype} {tensor.shape}"
        raise InputError(f"the tensor {name} is {found}, and {DESCRIPTION} needs {dtype} {shape}")
    if not np.isfinite(tensor).all() or (name.endswith(".scale") and not (tensor > 0).all()):
        raise InputError(f"the tensor {name} holds NaN, infinity or a scale of 0; train again")


def _tensors(head: RewardHead, folds: Folds | None) -> dict[str, NDArray[Any]]:
    heads, seen = {"": head}, {}
    if folds:
        heads |= {f"folds.{k}.": each for k, each in enumerate(folds.heads)}
        seen = {"seen.prompts.": folds.seen.prompts, "seen.responses.": folds.seen.responses}
    tensors: dict[str, NDArray[Any]] = {}
    for prefix, each in heads.items():
        named = _named(nnx.state(each))
        tensors |= {prefix + name: np.array(x, np.float32) for name, x in named.items()}
    for prefix, fingerprints in seen.items():
        tensors |= {prefix + name: x for name, x in fingerprints._asdict().items()}
    return tensors


def _named(state: nnx.State[Any, Any]) -> dict[str, Any]:
    """The tensors in the order of the state's leaves, under names such as `hidden.kernel`."""
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(state))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
