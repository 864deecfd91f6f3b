"""Login, as MONAI Label's client performs it. The password is the user's token."""

from typing import Annotated

from fastapi import APIRouter, Form, Request

from retina_vessels.errors import NotFoundError
from retina_vessels.server.network_policy import get_peer_address
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep
from retina_vessels.server.schemas import AuthStatus, TokenResponse, UserResponse

router = APIRouter(prefix="/auth")


@router.get("/")
def get_auth_status(services: ServicesDep) -> AuthStatus:
    """Report whether a login is required."""
    return AuthStatus(enabled=services.authenticator.is_enabled())


@router.post("/token")
async def log_in(
    services: ServicesDep,
    request: Request,
    username: Annotated[str, Form()],
    password: Annotated[str, Form()],
) -> TokenResponse:
    """Check a user's name and token, and return the token for the `Authorization` header."""
    authenticator = services.authenticator
    if not authenticator.is_enabled():
        raise NotFoundError("this study has no accounts, and needs no login")
    user = await authenticator.authenticate_token(password, get_peer_address(request), username)
    return TokenResponse(
        access_token=password.strip(), token_type="Bearer", name=user.name, role=user.role
    )


@router.get("/token/valid", response_model_exclude_unset=True)
def get_current_user(caller: CallerDep) -> UserResponse:
    """Return the user of the request's token."""
    user = caller.user
    return UserResponse(name=user.name, role=user.role) if user else UserResponse()
