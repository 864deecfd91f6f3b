"""FastAPI dependencies that the routes share."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from retina_vessels.errors import NotFoundError
from retina_vessels.server.monailabel.datastore import parse_client_id
from retina_vessels.server.services import Services
from retina_vessels.studies.accounts import User


@dataclass(frozen=True)
class Caller:
    """The sender of a request. `user` is None in a study without accounts."""

    user: User | None

    @property
    def is_lead(self) -> bool:
        """Whether the caller has a lead's permissions, as everyone does without accounts."""
        return not self.user or self.user.role == "lead"

    def resolve_name(self, client_id: object) -> str:
        """Return the account's name or, in a study without accounts, the claimed `client_id`."""
        return self.user.name if self.user else parse_client_id(client_id)


# Coroutines, so that FastAPI does not use a worker thread for them.
async def _get_services(request: Request) -> Services:
    return request.app.state.services


async def _get_caller(request: Request) -> Caller:
    return Caller(request.scope["user"])


async def _get_user_name(request: Request, client_id: str = "") -> str:
    return Caller(request.scope["user"]).resolve_name(client_id)


ServicesDep = Annotated[Services, Depends(_get_services)]
CallerDep = Annotated[Caller, Depends(_get_caller)]
# The caller's name, for a route that takes `client_id` in its query.
UserNameDep = Annotated[str, Depends(_get_user_name)]


def check_choice(parameter: str, name: str, choices: Collection[str]) -> str:
    """Return `name`, or raise `NotFoundError` if it is not one of `choices`."""
    if name not in choices:
        raise NotFoundError(f"unknown {parameter} {name!r}: choose {', '.join(choices)}")
    return name
