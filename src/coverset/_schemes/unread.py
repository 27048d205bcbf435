"""The columns of a fitted table that no answer depends on."""

from collections.abc import Iterator

from coverset._core.types import Label
from coverset._models.estimator import BuiltinModel
from coverset._schemes.deployment import Deployment
from coverset._schemes.scheme import HeldOutScheme, Scheme
from coverset._tables.inputs import Inputs


def unread_columns(like: Scheme, deployment: Deployment, inputs: Inputs) -> list[Label]:
    """Those that no model reads, and that give no time, entity, group, weight or feature."""
    structure, names = deployment.structure, inputs.names or []
    read = {place for one in (structure._clock, structure._key) if one for place in one.places}
    for scheme in filter(None, (like, *deployment.cases.values())):
        read.update(_places_read(scheme, names, inputs.unused))
    return [name for place, name in enumerate(names) if place not in read]


def _places_read(scheme: Scheme, names: list[Label], unused: list[Label]) -> Iterator[int]:
    """A user's model or function may read any column that it was not seen to drop."""
    every = range(len(names))
    if not (names and isinstance(scheme, HeldOutScheme)):
        yield from every
        return
    conditions = scheme.conditions
    for source in (conditions.group_by, conditions.weight_by, conditions.condition_on):
        named = source if isinstance(source, list | tuple) else [source]
        yield from (place for place in every if callable(source) or names[place] in named)
    dropped = [place for place in every if names[place] in unused]
    yield from places_modelled(scheme.estimator, len(names), [*scheme.blanked, *dropped])


def places_modelled(models: object, width: int, unused: list[int]) -> list[int]:
    """The columns that a model, or any in a list, reads. None reads those that are `unused`."""
    read: set[int] = set()
    for model in models if isinstance(models, list) else [models]:
        if isinstance(model, BuiltinModel):
            used = {column.name for column in model.encoder_.columns}
            read.update(k for k, name in enumerate(model.encoder_.names) if name in used)
        else:
            read.update(range(width))
    return sorted(read.difference(unused))
