"""Pickles that do not depend on module paths, and the migration of those from release 0.1.

A public object is pickled as its public name, a format number and its attributes. The attribute
that holds what it has learned is in the plain form that a model file has.
"""

import copy
import inspect
import os
from functools import partial
from typing import Any

from facefront.runs.models import FORMER_DEFAULTS, PUBLIC_CLASSES, learned_attribute, public_class
from facefront.runs.plain import from_plain, to_plain
from facefront.runs.records import FORMAT, migrate


class PortablePickle:
    """A mixin for the `PUBLIC_CLASSES`, whose pickles must open in every later release."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the object as its public class name, a format number and its attributes.

        The fitted state becomes dicts, lists and arrays, so that the pickle names no internal
        class.
        """
        cls, state = type(self), dict(vars(self))
        attribute, _ = learned_attribute(cls)
        if attribute in state:
            state[attribute] = to_plain(state[attribute])
        is_public = cls.__name__ in PUBLIC_CLASSES and cls is public_class(cls.__name__)
        return _unpickle, (cls.__name__ if is_public else cls, FORMAT, state)


def _unpickle(name_or_subclass: Any, format_number: int, state: dict[str, Any]) -> Any:
    """Rebuild an object from what `PortablePickle.__reduce__` stored."""
    cls = public_class(name_or_subclass) if isinstance(name_or_subclass, str) else name_or_subclass
    attribute, record_type = learned_attribute(cls)
    if attribute in state:
        plain = migrate(to_plain(state[attribute]), "pickle", format_number, "the pickle")
        state[attribute] = from_plain(plain, record_type, cls.__name__)
    # A parameter that is newer than the pickle gets the value that keeps the old behavior.
    parameters = inspect.signature(cls).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    instance = object.__new__(cls)
    vars(instance).update(defaults | FORMER_DEFAULTS.get(cls.__name__, {}) | state)
    return instance


_unpickle.__module__ = "facefront"  # the one path that pickles name


def load_old_pickle(path: str | os.PathLike[str]) -> Any:
    """Read a file that `pickle.dump` or `joblib.dump` wrote with facefront 0.1.

    Those files name modules that have since moved, so `pickle.load` cannot read them. Pickle the
    result again to get a file that it can. As with any pickle, open only files that you trust.

    Parameters
    ----------
    path : path
        The file. It may hold facefront's objects at any depth, as in a pipeline or a dict.

    Returns
    -------
    object
        What was pickled, made of today's classes.

    Examples
    --------
    >>> import joblib
    >>> from facefront import load_old_pickle
    >>> model = load_old_pickle("model.pickle")  # doctest: +SKIP
    >>> joblib.dump(model, "model.pickle")  # doctest: +SKIP
    """
    from unittest.mock import patch

    import joblib

    unpickler = joblib.numpy_pickle.NumpyUnpickler
    find_class = unpickler.find_class

    def find_stand_in(self: Any, module: str, name: str) -> Any:
        """Return a stand-in for each of facefront's classes, and all other classes as usual."""
        if module.startswith("facefront."):
            return type(name, (_OldObject,), {})
        return find_class(self, module, name)

    # joblib takes no unpickler of ours, and it reads plain pickles too.
    with patch.object(unpickler, "find_class", find_stand_in):
        return copy.deepcopy(joblib.load(path))  # copying calls each stand-in's `__reduce__`


# What release 0.1 cached in its objects, and so pickled with them.
_OLD_CACHES = {
    "Detector": ("_finder",),
    "Encoding": ("numeric", "sources"),
    "OnFaces": ("_face_finder", "_main_face"),
    "OnLandmarks": ("_face_finder",),
    "Points": ("matrix", "norms"),
    "SparseRows": ("matrix", "norms"),
    "Trials": ("scores",),
}


class _OldObject:
    """Stands in for an instance of the release 0.1 class of its name. A copy of it is today's."""

    arguments: tuple[Any, ...]
    state: dict[str, Any]

    def __new__(cls, *arguments: Any) -> "_OldObject":
        """Create a stand-in that keeps the constructor arguments that the old pickle stored."""
        instance = super().__new__(cls)
        instance.arguments, instance.state = arguments, {}
        return instance

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keep the attributes that the old pickle stored."""
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        """Tell `copy` how to build today's object from the old arguments and attributes.

        A public class becomes its current version, and an internal one a dict of its fields.
        """
        name = type(self).__name__
        state = {k: v for k, v in self.state.items() if k not in _OLD_CACHES.get(name, ())}
        match name:
            case "Detector":
                state = {"model": state.get("_fitted") or self.arguments[0]}
            case "Cascade" if "verifier" in state:
                state["judge"] = state.pop("verifier")  # its name in model files
            case "Detections":
                return public_class(name), (*self.arguments, *_classes_and_landmarks(self))
            case "Tracked":
                boxes, scores, track_ids = self.arguments
                others = _classes_and_landmarks(state.get("detections", self))
                build = partial(public_class("TrackedDetections"), track_ids=track_ids)
                return build, (boxes, scores, *others)
        if name in PUBLIC_CLASSES:
            return _unpickle, (name, 1, state)
        return dict, (state,)


def _classes_and_landmarks(detections: _OldObject) -> tuple[Any, Any]:
    """Return the classes and the landmarks of a release 0.1 `Detections`, each None if absent."""
    return detections.state.get("_classes"), detections.state.get("landmarks")
