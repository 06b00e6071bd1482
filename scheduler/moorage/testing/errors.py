"""What the local control plane and its client raise."""


class ControlPlaneError(Exception):
    """A program of the control plane cannot be found, failed, or ended before its time."""


class ApiError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
