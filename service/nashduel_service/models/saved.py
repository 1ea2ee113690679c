"""A model's folder: weights in safetensors, and versioned JSON. Loading one runs no code."""

import hashlib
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
from nashduel_service.errors import InputError, quote, shorten
from nashduel_service.models.encoder import Encoder
from nashduel_service.models.identity import Identity
from nashduel_service.models.model import Kind, Model
from nashduel_service.models.settings import EncoderSettings

FORMAT, VERSION = "nashduel-model", 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
_AGAIN = "copy the folder again, or train again"

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]
_SizeOrZero = Annotated[int, msgspec.Meta(ge=0, le=2**20)]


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


class _Stamp(msgspec.Struct):
    """What every version starts with."""

    format: str
    version: int


class _Description(_Stamp):
    head: Shape
    weights_sha256: str
    training: dict[str, Any]
    """For people: nothing reads it."""
    encoder: Identity | None


def write(
    folder: Path,
    shape: Shape,
    head: RewardHead,
    encoder: Encoder[Any] | None,
    training: Mapping[str, Any],
) -> None:
    tensors = {name: np.array(x, np.float32) for name, x in _named(nnx.state(head)).items()}
    weights = safetensors.numpy.save(tensors)
    identity = Identity.of(encoder) if encoder else None
    description = _Description(FORMAT, VERSION, shape, _hash(weights), dict(training), identity)
    folder.mkdir()
    (folder / WEIGHTS).write_bytes(weights)
    (folder / DESCRIPTION).write_bytes(
        msgspec.json.format(msgspec.json.encode(description)) + b"\n"
    )


def load(folder: Path, encoder: EncoderSettings = EncoderSettings()) -> Model:  # noqa: B008
    """The model in `folder`, with its encoder open and checked. Raises `InputError`."""
    try:
        description = _describe(folder)
        head = _restore(description, _read(folder, WEIGHTS))
        opened = description.encoder.open(encoder) if description.encoder else None
    except InputError as error:
        raise InputError(error.fault, error.source or str(folder)) from None
    decisive = description.head, description.weights_sha256, description.encoder
    return Model(head, opened, _hash(msgspec.json.encode(decisive)))


def is_model(folder: Path) -> bool:
    """Whether it is a model of any version, and holds nothing else."""
    try:
        _stamp(_read(folder, DESCRIPTION))
        return {path.name for path in folder.iterdir()} <= {DESCRIPTION, WEIGHTS}
    except (InputError, OSError):
        return False


def _describe(folder: Path) -> _Description:
    if not folder.is_dir():
        raise InputError("is not a folder; give the one that `nashduel train` wrote")
    text = _read(folder, DESCRIPTION)
    if (version := _stamp(text).version) != VERSION:
        message = f"has format version {version}, and this release reads version {VERSION}"
        raise InputError(f"{message}; upgrade nashduel")
    try:
        description = msgspec.json.decode(text, type=_Description)
    except msgspec.DecodeError as error:
        raise InputError(f"{DESCRIPTION} is damaged: {shorten(str(error), 120)}") from None
    head, encoder = description.head, description.encoder
    if encoder and {head.dimensions, head.prompt_dimensions or head.dimensions} != {
        len(encoder.probe)
    }:
        raise InputError(f"{DESCRIPTION} is damaged: the encoder and the head differ in size")
    return description


def _stamp(text: bytes) -> _Stamp:
    try:
        stamp = msgspec.json.decode(text, type=_Stamp)
    except msgspec.ValidationError:
        stamp = None
    except (ValueError, RecursionError):
        raise InputError(f"{DESCRIPTION} is damaged or cut short; {_AGAIN}") from None
    if stamp is None or stamp.format != FORMAT:
        raise InputError(f"is not a nashduel model: its {DESCRIPTION} is another program's")
    return stamp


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


def _restore(description: _Description, weights: bytes) -> RewardHead:
    if _hash(weights) != description.weights_sha256:
        raise InputError(f"{WEIGHTS} is cut short, damaged or another model's; {_AGAIN}")
    try:
        tensors = safetensors.numpy.load(weights)
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise InputError(f"{WEIGHTS} is not safetensors in float32; {_AGAIN}") from None
    # Only shapes are built, so sizes that the weights do not bear out cost no memory.
    graph, state = nnx.split(nnx.eval_shape(description.head.build))
    wanted = _named(state)
    for name in sorted(wanted.keys() ^ tensors.keys()):
        raise InputError(f"{WEIGHTS} and {DESCRIPTION} differ on having the tensor {quote(name)}")
    for name, specimen in wanted.items():
        _check_tensor(name, tensors[name], specimen.shape)
    leaves = [jax.device_put(tensors[name]) for name in wanted]
    return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), leaves))


def _check_tensor(name: str, tensor: NDArray[Any], shape: tuple[int, ...]) -> None:
    if tensor.shape != shape or tensor.dtype != np.float32:
        found = f"{tensor.dtype} {tensor.shape}"
        raise InputError(f"the tensor {name} is {found}, and {DESCRIPTION} needs float32 {shape}")
    if not np.isfinite(tensor).all() or (name.endswith(".scale") and not (tensor > 0).all()):
        raise InputError(f"the tensor {name} holds NaN, infinity or a scale of 0; train again")


def _named(state: nnx.State[Any, Any]) -> dict[str, Any]:
    """The tensors in the order of the state's leaves, under names such as `hidden.kernel`."""
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(state))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
