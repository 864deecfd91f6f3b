"""The whole HTTP interface, at the paths and in the formats that MONAI Label's clients use.

The upstream handlers block the event loop, answer every error with 500 and read any path that a
request names. They are replaced, not wrapped, so a route that is not here does not exist.
"""

from retina_vessels.server.routes import (
    active_learning,
    anatomy,
    auth,
    datastore,
    double_grading,
    editing,
    images,
    inference,
    info,
    labels,
    measurement,
    opening,
    training,
)

ROUTERS = [
    info.router,
    auth.router,
    active_learning.router,
    inference.router,
    datastore.router,
    images.router,
    labels.router,
    opening.router,
    editing.router,
    anatomy.router,
    double_grading.router,
    training.router,
    measurement.router,
]
