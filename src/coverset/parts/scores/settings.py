"""What every score shares: settings that scikit-learn can read, clone and tune."""

from typing import Any, Self

from coverset.base.errors import InputError
from coverset.parts.saved import Saveable


class Score(Saveable):
    """A score holds settings and no data."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name."""
        return self.state()

    def set_params(self, **settings: Any) -> Self:
        """Change settings, with the constructor's checks."""
        if unknown := sorted(settings.keys() - self.state().keys()):
            raise InputError(unknown[0], f"is not a setting of {type(self).__name__}.")
        vars(self).update(vars(self.from_state(self.state() | settings)))
        return self
