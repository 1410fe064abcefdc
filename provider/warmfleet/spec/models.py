"""The models that `load_spec` returns. They are defined in `warmfleet.model.spec`, since requests carry them too."""

from warmfleet.model.spec import *  # noqa: F403
