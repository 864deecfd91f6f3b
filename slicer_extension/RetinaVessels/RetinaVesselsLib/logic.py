"""The grading workflow: connect, open an image, and open the next."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .anatomy_schemas import OpenedAnatomy
from .client import Client, OnSuccess, Transport
from .descriptions import describe_empty_queue, describe_image, describe_model
from .double_grading import DoubleGrading
from .drafts import DraftStore
from .editing_session import EditingSession
from .interfaces import Action, View
from .login import open_connection
from .navigation import Navigation
from .notices import Notices
from .prefetch import ImagePrefetcher, PrefetchResult
from .schemas import Array, Assignment, ModelChoice, OpenedImage, RequestError, ServerInfo
from .submission import Submitter

# An adjudication's draft must not be restored as an ordinary label, or the reverse.
ADJUDICATION_DRAFTS_DIRECTORY = "adjudications"


class GradingLogic:
    """Owns the connection and the current `EditingSession`, and reports to a `View`."""

    def __init__(self, transport: Transport, drafts_directory: Path, view: View) -> None:
        self.client: Client | None = None
        self.session: EditingSession | None = None
        self.info = ServerInfo()
        self.choice = ModelChoice("")
        self.strategy = ""
        self.is_anatomy_enabled = False
        self.notices = Notices()
        self.navigation = Navigation(view)
        self.submitter = Submitter(self, view)
        self.double_grading = DoubleGrading(self, view)
        # {image_id: state}
        self.image_states: dict[str, str] = {}
        self._transport = transport
        self._drafts_directory = drafts_directory
        self._view = view
        self._prefetcher: ImagePrefetcher | None = None

    @property
    def drafts(self) -> DraftStore:
        """The current user's drafts."""
        return DraftStore(self._drafts_directory, self.client.user_name if self.client else "")

    @property
    def is_anatomy_active(self) -> bool:
        """Whether anatomy is switched on, and is part of the open image's task."""
        return self.is_anatomy_enabled and (not self.session or self.session.allows_anatomy)

    def get_client(self) -> Client:
        """Return the client. Only valid while connected."""
        assert self.client
        return self.client

    def get_session(self) -> EditingSession:
        """Return the editing session. Only valid while an image is open."""
        assert self.session
        return self.session

    def connect_server(self, address: str, user_name: str, token: str = "") -> None:
        """Connect, then open the image of the newest draft, if any."""
        if not user_name.strip():
            self._view.show_error("Enter your name: it is stored with each label.")
            return
        if not self.confirm_leave():
            return
        client = Client(self._transport, address, user_name)
        self.navigation.start_navigation("Connecting…")

        def finish_connection(info: ServerInfo) -> None:
            if not self._close_session():
                return
            if not self.client or self.client.address != client.address:
                self.notices = Notices()
            self.client, self._prefetcher = client, None
            self._set_info(info)
            self._view.update_image()
            self._view.show_message(f"Connected to {client.address}.")
            self.refresh_images(self.navigation.guard_callback(lambda _: self._open_latest_draft()))

        on_error = self.navigation.create_error_handler(
            lambda: self.connect_server(address, user_name, token)
        )
        open_connection(client, token, self.navigation.guard_callback(finish_connection), on_error)

    def refresh_images(self, on_success: OnSuccess = lambda _: None) -> None:
        """Reload `image_states`, then call `on_success`."""
        client = self.get_client()

        def store_states(image_states: dict[str, str]) -> None:
            if client is self.client:
                self.image_states = image_states
                self._view.update_study()
                on_success(image_states)

        client.list_images(
            store_states, lambda error: self._view.show_error(error.message, self.refresh_images)
        )

    def open_next_image(self) -> None:
        """Open the queue's next image."""
        if self.confirm_leave():
            self.advance_queue()

    def open_image(self, image_id: str) -> None:
        """Open `image_id`."""
        if self.confirm_leave():
            self.request_image(image_id, self.choice, self.start_session)

    def add_photograph(self, path: Path) -> None:
        """Upload the file at `path`, and open it."""
        if not self.confirm_leave():
            return
        self.navigation.start_navigation(f"Uploading {path.name}…")
        on_success = self.navigation.guard_callback(
            lambda image_id: self.request_image(image_id, self.choice, self.start_session)
        )
        on_error = self.navigation.create_error_handler(lambda: self.add_photograph(path))
        self.get_client().upload_image(path, on_success, on_error)

    def select_strategy(self, strategy: str) -> None:
        """Set the queue's order."""
        self.strategy, self._prefetcher = strategy, None

    def select_model(self, choice: ModelChoice) -> None:
        """Set the model and style, and segment the open image with them. Edits are kept."""
        session, choice = self.session, self._restrict_style(choice)

        def replace_prediction(image: OpenedImage) -> None:
            self.choice, self._prefetcher = choice, None
            if not session or image.image_hash != session.image.image_hash:
                self.start_session(image)
                return
            session.replace_prediction(image)
            self._view.update_image()
            self._view.show_message(f"Segmented by {describe_model(image)}. Your edits are kept.")
            self._prefetcher = self._create_prefetcher()

        if session is None:
            self.choice, self._prefetcher = choice, None
        elif not self.submitter.is_submitting:
            self.request_image(session.image.image_id, choice, replace_prediction, force=True)

    def refresh_models(self) -> None:
        """Handle a change of the served version or style. The open image keeps its mask."""
        client = self.get_client()

        def store_info(info: ServerInfo) -> None:
            if client is self.client:
                previous_choice = self.choice
                self._set_info(info)
                if self.choice != previous_choice:
                    self._restart_prefetch()
                self._view.update_study()

        self._restart_prefetch()
        client.get_info(store_info, lambda _: None)

    def load_enhanced_view(self, on_loaded: Action) -> None:
        """Download `enhanced_pixels`, then call `on_loaded` if the session is still open."""
        session = self.get_session()

        def store_pixels(pixels: Array) -> None:
            session.enhanced_pixels = pixels
            if session.is_open:
                on_loaded()

        def handle_error(error: RequestError) -> None:
            if session.is_open:
                self._view.show_error(error.message, lambda: self.load_enhanced_view(on_loaded))

        session.client.get_enhanced_view(session.image, store_pixels, handle_error)

    def advance_queue(self, prefix: str = "") -> None:
        """Open the queue's next image. `prefix`, the last outcome, precedes each message."""
        self.navigation.start_navigation(f"{prefix}Loading the next image…")
        prefetcher, self._prefetcher = self._prefetcher, None

        def handle_result(result: PrefetchResult, anatomy: OpenedAnatomy | None = None) -> None:
            if isinstance(result, OpenedImage):
                self.start_session(result, prefix, anatomy)
            elif isinstance(result, Assignment):
                self._view.show_message(prefix + describe_empty_queue(result))
            else:
                self._view.show_error(prefix + result.message, self.open_next_image)

        def handle_prefetched(result: PrefetchResult | None) -> None:
            if prefetcher and isinstance(result, OpenedImage):
                handle_result(result, prefetcher.anatomy)
            else:
                # An earlier error or empty queue may be out of date.
                self._create_prefetcher().add_callback(
                    self.navigation.guard_callback(handle_result)
                )

        if prefetcher:
            prefetcher.add_callback(self.navigation.guard_callback(handle_prefetched))
        else:
            handle_prefetched(None)

    def request_image(
        self, image_id: str, choice: ModelChoice, on_success: OnSuccess, force: bool = False
    ) -> None:
        """Download an `OpenedImage`, and pass it to `on_success` unless it is superseded."""
        self.navigation.start_navigation(f"Opening {image_id}…")
        show_error = self.navigation.create_error_handler(
            lambda: self.request_image(image_id, choice, on_success, force)
        )

        def handle_error(error: RequestError) -> None:
            question = f"{error.message} Open it anyway?"
            if error.code == "not_a_fundus" and self._view.ask_confirmation(question):
                self.request_image(image_id, choice, on_success, force=True)
            else:
                show_error(error)

        callbacks = (
            self.navigation.guard_callback(on_success),
            self.navigation.guard_callback(handle_error),
        )
        self.get_client().open_image(image_id, choice, *callbacks, force)

    def start_session(
        self, image: OpenedImage, prefix: str = "", anatomy: OpenedAnatomy | None = None
    ) -> None:
        """Replace the open image, unless the grader chooses to stay, and offer its draft."""
        if not self._close_session():
            return
        client, drafts = self.get_client(), self.drafts
        if image.pair:
            directory = self._drafts_directory / ADJUDICATION_DRAFTS_DIRECTORY
            drafts = DraftStore(directory, client.user_name)
        self.session = session = EditingSession(image, client, drafts, self._view)
        if anatomy:
            session.anatomy.load_anatomy(anatomy)
        self.image_states.setdefault(image.image_id, "")
        self._view.update_image()
        text = prefix + describe_image(image)
        if image.held_by:
            self._view.show_error(f"{text} {image.held_by} may be working on it too.")
        else:
            self._view.show_message(text)
        prefetched = self._prefetcher and self._prefetcher.assignment
        if not self._prefetcher or (prefetched and prefetched.image_id == image.image_id):
            # An adjudication is not followed by the queue's next image.
            self._prefetcher = None if image.pair else self._create_prefetcher()
        session.offer_draft()
        if session.anatomy.state.is_edited and session.is_open:
            self.is_anatomy_enabled = True
            self._view.update_anatomy()

    def confirm_leave(self) -> bool:
        """Return whether to leave the image. Called before and after a download, for new edits."""
        session = self.session
        if self.submitter.is_submitting:
            self._view.show_message("Still submitting this image. Wait for the server's reply.")
            return False
        if session is None or not session.has_unsent_work or session.is_leave_confirmed:
            return True
        # Replies to earlier navigations must not replace the session while the dialog is open.
        self.navigation.cancel_navigation()
        session.is_leave_confirmed = self._view.ask_confirmation(
            f"{session.image.image_id} is not submitted. Leave it? Your edits stay as a draft."
        )
        return session.is_leave_confirmed and not self.submitter.is_submitting

    def _close_session(self) -> bool:
        """Return False if the grader chooses to stay."""
        session = self.session
        if session is None:
            return True
        if not self.confirm_leave():
            self._view.show_message(f"{session.image.image_id} stays open.")
            return False
        question = "The draft could not be saved. Leave, and lose your edits?"
        if not session.save_draft() and not self._view.ask_confirmation(question):
            return False
        session.close()
        self.session = None
        return True

    def _open_latest_draft(self) -> None:
        for image_id in self.drafts.list_image_ids():
            if image_id in self.image_states:
                self.request_image(image_id, self.choice, self.start_session)
                return

    def _set_info(self, info: ServerInfo) -> None:
        self.info = info
        if self.choice.model not in info.styles_by_model:
            self.choice = replace(self.choice, model=next(iter(info.styles_by_model)))
        self.choice = self._restrict_style(self.choice)
        if self.strategy not in info.strategies:
            self.strategy = next(iter(info.strategies))

    def _restrict_style(self, choice: ModelChoice) -> ModelChoice:
        """Select the study's own style if the model lacks `choice.style`."""
        is_available = choice.style in self.info.styles_by_model[choice.model]
        return choice if is_available else replace(choice, style=None)

    def _create_prefetcher(self, assignment: Assignment | None = None) -> ImagePrefetcher:
        current_id = self.session.image.image_id if self.session else None
        return ImagePrefetcher(
            self.get_client(),
            self.strategy,
            self.choice,
            current_id,
            assignment,
            self.is_anatomy_enabled,
        )

    def _restart_prefetch(self) -> None:
        if self._prefetcher:
            self._prefetcher = self._create_prefetcher(self._prefetcher.assignment)
