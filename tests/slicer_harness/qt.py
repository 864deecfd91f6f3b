"""PySide6, made to behave as Slicer's PythonQt does: one flat module, properties as attributes."""

from PySide6 import QtCore, QtGui, QtNetwork, QtWidgets

_MODULES = QtCore, QtGui, QtWidgets, QtNetwork


def _create_property(name):
    def write_value(self, value):
        assert (
            self.metaObject().property(self.metaObject().indexOfProperty(name)).write(self, value)
        )

    return property(lambda self: QtCore.QObject.property(self, name), write_value)


def _set_existing_property(self, name, value):
    # PythonQt also rejects new attributes, so a misspelt property fails in both.
    attribute = getattr(type(self), name, None)
    if not isinstance(attribute, property):
        raise AttributeError(f"{type(self).__name__} has no property {name}")
    attribute.__set__(self, value)


def __getattr__(name):
    member = next((getattr(module, name) for module in _MODULES if hasattr(module, name)), None)
    if member is None or name.startswith("__"):
        raise AttributeError(name)
    if isinstance(member, type) and issubclass(member, QtCore.QObject):
        meta_object, base = member.staticMetaObject, member
        namespace = {
            key: _create_property(key)
            for key in (
                meta_object.property(index).name() for index in range(meta_object.propertyCount())
            )
        }
        namespace["__init__"] = lambda self, *positional: base.__init__(self, *positional)
        member = type(name, (base,), namespace | {"__setattr__": _set_existing_property})
    globals()[name] = member
    return member
