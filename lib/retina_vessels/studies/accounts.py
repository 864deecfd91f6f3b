"""The users of a study's server. Only the hashes of their tokens are stored."""

import hashlib
import secrets
import unicodedata
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from retina_vessels.errors import AccountError, ConflictError, NotFoundError
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.utils.files import normalize_name, write_atomically

FORMAT_VERSION = 1
MAX_NAME_LENGTH = 64

Role = Literal["grader", "lead"]


class User(BaseModel, frozen=True):
    """One account."""

    name: str
    role: Role
    added: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # A token has 256 random bits, so a slow hash would add nothing.
    token_sha256: str = Field(repr=False)

    def is_named(self, name: str) -> bool:
        """Whether `name` is this user's, ignoring case and spacing."""
        return normalize_name(_normalize_spacing(name)) == normalize_name(self.name)


class _UsersFile(BaseModel):
    format: int = FORMAT_VERSION
    users: list[User]


class Accounts:
    """users.json is read on every call, so that a change by any process applies at once."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory, self.path = directory, directory.users_path

    def list_users(self) -> list[User] | None:
        """Return the users, or None without accounts. An empty list admits nobody."""
        try:
            stored = _UsersFile.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise AccountError(
                "_study/users.json is damaged: restore it, or delete it and add the users again"
            ) from error
        if stored.format > FORMAT_VERSION:
            raise AccountError("_study/users.json was written by a newer release: upgrade")
        return stored.users

    def add(self, name: str, role: Role) -> str:
        """Add a user, and return their token. It is not stored, and cannot be shown again."""
        name = _normalize_spacing(name)
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
            raise AccountError(
                f"expected a user name of plain text, 1 to {MAX_NAME_LENGTH} characters long, "
                f"got {name[: MAX_NAME_LENGTH + 1]!r}"
            )
        # The prefix keeps a token from starting with a dash, and lets scanners recognise it.
        token = f"rv_{secrets.token_hex(32)}"
        with self._directory.locked():
            users = self.list_users() or []
            if any(user.is_named(name) for user in users):
                raise ConflictError(f"{name} is a user already: for a new token, remove them first")
            self._write_users([*users, User(name=name, role=role, token_sha256=_hash_token(token))])
        return token

    def remove(self, name: str) -> None:
        """Remove a user, which revokes their token, or raise `NotFoundError`."""
        with self._directory.locked():
            users = self.list_users() or []
            if not any(user.is_named(name) for user in users):
                raise NotFoundError(f"the study has no user named {name!r}")
            self._write_users([user for user in users if not user.is_named(name)])

    def find_user_by_token(self, token: str) -> User | None:
        """Return the user who has `token`, if any."""
        digest = _hash_token(token.strip())
        return next((user for user in self.list_users() or () if user.token_sha256 == digest), None)

    def _write_users(self, users: list[User]) -> None:
        content = _UsersFile(users=users).model_dump_json(indent=1).encode()
        write_atomically(self.path, content, durable=True, owner_only=True)


def _normalize_spacing(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
