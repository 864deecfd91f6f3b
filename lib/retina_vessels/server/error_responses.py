"""Map exceptions to JSON error responses with a stable machine-readable code."""

import errno
import logging
from collections.abc import Mapping
from enum import StrEnum

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from retina_vessels import errors
from retina_vessels.utils.files import DISK_FULL_ERRNOS

logger = logging.getLogger(__name__)

MAX_DETAIL_CHARACTERS = 2000


class ErrorCode(StrEnum):
    """The cause of an error response. Clients branch on this, never on the message."""

    LOGIN_REQUIRED = "login_required"
    INVALID_CREDENTIALS = "invalid_credentials"
    LEAD_REQUIRED = "lead_required"
    TLS_REQUIRED = "tls_required"
    REMOTE_CLIENT_REFUSED = "remote_client_refused"
    BROWSER_REFUSED = "browser_refused"
    INVALID_HOST = "invalid_host"
    NOT_FOUND = "not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    CONFLICT = "conflict"
    REQUEST_TOO_LARGE = "request_too_large"
    INVALID_REQUEST = "invalid_request"
    INVALID_IMAGE = "invalid_image"
    NOT_A_FUNDUS = "not_a_fundus"
    EDIT_FAILED = "edit_failed"
    INSUFFICIENT_DATA = "insufficient_data"
    JOB_RUNNING = "job_running"
    TOO_MANY_FAILED_LOGINS = "too_many_failed_logins"
    INTERNAL_ERROR = "internal_error"
    MODEL_UNAVAILABLE = "model_unavailable"
    STORAGE_UNAVAILABLE = "storage_unavailable"
    DISK_FULL = "disk_full"


HTTP_STATUS_BY_CODE = {
    ErrorCode.LOGIN_REQUIRED: 401,
    ErrorCode.INVALID_CREDENTIALS: 401,
    ErrorCode.LEAD_REQUIRED: 403,
    ErrorCode.TLS_REQUIRED: 403,
    ErrorCode.REMOTE_CLIENT_REFUSED: 403,
    ErrorCode.BROWSER_REFUSED: 403,
    ErrorCode.INVALID_HOST: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.METHOD_NOT_ALLOWED: 405,
    ErrorCode.CONFLICT: 409,
    ErrorCode.REQUEST_TOO_LARGE: 413,
    ErrorCode.INVALID_REQUEST: 422,
    ErrorCode.INVALID_IMAGE: 422,
    ErrorCode.NOT_A_FUNDUS: 422,
    ErrorCode.EDIT_FAILED: 422,
    ErrorCode.INSUFFICIENT_DATA: 422,
    ErrorCode.JOB_RUNNING: 429,
    ErrorCode.TOO_MANY_FAILED_LOGINS: 429,
    ErrorCode.INTERNAL_ERROR: 500,
    ErrorCode.MODEL_UNAVAILABLE: 503,
    ErrorCode.STORAGE_UNAVAILABLE: 503,
    ErrorCode.DISK_FULL: 507,
}
# The entry of an exception's most specific class applies.
_CODE_BY_EXCEPTION: dict[type, ErrorCode] = {
    errors.RetinaVesselsError: ErrorCode.INVALID_REQUEST,
    errors.ImageError: ErrorCode.INVALID_IMAGE,
    errors.NotAFundusError: ErrorCode.NOT_A_FUNDUS,
    errors.EditError: ErrorCode.EDIT_FAILED,
    errors.DataError: ErrorCode.INSUFFICIENT_DATA,
    errors.NotFoundError: ErrorCode.NOT_FOUND,
    errors.ConflictError: ErrorCode.CONFLICT,
    errors.BusyError: ErrorCode.JOB_RUNNING,
    errors.ModelError: ErrorCode.MODEL_UNAVAILABLE,
}
_CODE_BY_STARLETTE_STATUS = {
    404: ErrorCode.NOT_FOUND,
    405: ErrorCode.METHOD_NOT_ALLOWED,
    413: ErrorCode.REQUEST_TOO_LARGE,
}


class ErrorResponse(BaseModel):
    """The body of every response with a 4xx or 5xx status."""

    detail: str = Field(description="The cause, for display. Its wording may change.")
    code: ErrorCode
    can_force: bool | None = Field(
        default=None, description="True if `force` overrides the refusal."
    )


class ApiError(Exception):
    """A request that the HTTP layer refuses. `code` determines the HTTP status."""

    def __init__(
        self, code: ErrorCode, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.code = code
        self.headers = headers

    def to_response(self) -> JSONResponse:
        """Return the error as a JSON `ErrorResponse`."""
        body = ErrorResponse(
            # File names may contain lone surrogates, which UTF-8 cannot encode.
            detail=str(self)[:MAX_DETAIL_CHARACTERS].encode(errors="replace").decode(),
            code=self.code,
            can_force=True if self.code == ErrorCode.NOT_A_FUNDUS else None,
        )
        return JSONResponse(
            body.model_dump(exclude_none=True), HTTP_STATUS_BY_CODE[self.code], self.headers
        )


def install_exception_handlers(app: FastAPI) -> None:
    """Make `app` answer every exception with an `ErrorResponse`."""
    handled = (ApiError, errors.RetinaVesselsError, OSError, RequestValidationError, HTTPException)
    # Starlette logs an exception that only the `Exception` handler matches.
    for exception_class in (*handled, Exception):
        app.add_exception_handler(exception_class, _handle_exception)


def _handle_exception(_: Request, error: Exception) -> JSONResponse:
    return _convert_exception(error).to_response()


def _convert_exception(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case errors.RetinaVesselsError():
            base = next(base for base in type(error).__mro__ if base in _CODE_BY_EXCEPTION)
            return ApiError(_CODE_BY_EXCEPTION[base], str(error))
        case OSError():
            return _convert_os_error(error)
        case RequestValidationError():
            problems = (
                f"{problem['loc'][-1] if problem['loc'] else 'request'}: {problem['msg']}"
                for problem in error.errors()
            )
            return ApiError(ErrorCode.INVALID_REQUEST, "; ".join(problems))
        case HTTPException():
            code = _CODE_BY_STARLETTE_STATUS.get(error.status_code, ErrorCode.INVALID_REQUEST)
            return ApiError(code, error.detail, error.headers)
    detail = f"unexpected {type(error).__name__}; the server's log has the traceback"
    return ApiError(ErrorCode.INTERNAL_ERROR, detail)


def _convert_os_error(error: OSError) -> ApiError:
    logger.error("File system error during a request: %s", error)
    if error.errno in DISK_FULL_ERRNOS:
        detail = "the server's disk is full: free some space, then repeat the request"
        return ApiError(ErrorCode.DISK_FULL, detail)
    if error.errno == errno.ENAMETOOLONG:
        detail = "the name is too long for the server's file system"
        return ApiError(ErrorCode.INVALID_REQUEST, detail)
    detail = f"the server cannot access its study directory: {error.strerror}"
    return ApiError(ErrorCode.STORAGE_UNAVAILABLE, detail)
