"""NIXL's exceptions. The compiled part raises them by name, with the cause as their text."""


class nixlNotPostedError(Exception):
    """The request has never been posted."""


class nixlInvalidParamError(Exception):
    """An argument is wrong."""


class nixlBackendError(Exception):
    """A backend failed, or none can do this."""


class nixlNotFoundError(Exception):
    """There is no such plug-in, peer or registered range."""


class nixlMismatchError(Exception):
    """Metadata or a serialized list is damaged."""


class nixlNotAllowedError(Exception):
    """NIXL raises it for backends that exclude each other. None here do."""


class nixlRepostActiveError(Exception):
    """The request's transfer is still under way, so its memory is still in use."""


class nixlUnknownError(Exception):
    """NIXL raises it for its own internal faults. Nothing here does."""


class nixlNotSupportedError(Exception):
    """The backend does not do this."""


class nixlRemoteDisconnectError(Exception):
    """The peer is gone."""


class nixlCancelledError(Exception):
    """The transfer was cancelled."""


class nixlNoTelemetryError(Exception):
    """Telemetry is off."""
