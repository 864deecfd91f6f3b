"""`retina-vessels users`. Changes apply to a running server at once."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from retina_vessels.cli.console import print_message, print_notice, print_table
from retina_vessels.cli.options import DEFAULT_STUDY_LOCATION, Studies
from retina_vessels.errors import StudyError

if TYPE_CHECKING:
    from retina_vessels.studies.accounts import Accounts

app = Typer(help="Manage who may use a study's server.", no_args_is_help=True)
Name = Annotated[str, Argument(help="The user's name, as shown in label histories.")]


@app.command("add")
def add_user(
    name: Name,
    studies: Studies = DEFAULT_STUDY_LOCATION,
    role: Annotated[
        Literal["grader", "lead"], Option(help="A lead may also retrain, restore and delete.")
    ] = "grader",
) -> None:
    """Add a user, and print their token. From then on, every client needs one."""
    accounts = _open_accounts(studies)
    token = accounts.add(name, role)
    print_notice(
        f"{name} is a {role} of {accounts.path.parents[1]}. Their token is shown only this once:"
    )
    print_message(token)


@app.command("list")
def list_users(studies: Studies = DEFAULT_STUDY_LOCATION) -> None:
    """List the users and their roles."""
    users = _open_accounts(studies).list_users()
    if users is None:
        print_message("The study has no accounts, so it is served to its own machine only")
    else:
        rows = [(user.name, user.role, f"{user.added.astimezone():%Y-%m-%d}") for user in users]
        print_table(["name", "role", "added"], rows)


@app.command("remove")
def remove_user(name: Name, studies: Studies = DEFAULT_STUDY_LOCATION) -> None:
    """Revoke a user's token. Their labels stay."""
    accounts = _open_accounts(studies)
    accounts.remove(name)
    print_message(f"{name} is removed")
    if not accounts.list_users():
        print_message(
            f"Nobody is served until you add a user. To do without accounts, delete {accounts.path}"
        )


def _open_accounts(studies: str) -> "Accounts":
    from retina_vessels.studies.accounts import Accounts
    from retina_vessels.studies.location import parse_archive_url, resolve_study_root
    from retina_vessels.studies.storage.directory import StudyDirectory

    # Users can be added before a study is first served, but not to a mistyped path.
    if not parse_archive_url(studies) and not resolve_study_root(studies).is_dir():
        raise StudyError(f"{studies} is not a directory")
    return Accounts(StudyDirectory(studies))
