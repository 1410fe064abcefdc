"""Masks, in each version of a fleet, what another of its versions holds as a secret."""

from collections.abc import Collection
from dataclasses import dataclass

from pydantic_core import to_json

from warmfleet.model.spec import Spec
from warmfleet.spec.display import generated_text
from warmfleet.spec.redaction import MASK, SHORTEST_MASKED_ANYWHERE, mask_long, redacted, secret_values
from warmfleet.spec.sections.spelling import spell


@dataclass(frozen=True)
class FleetSecrets:
    """The names and the values of the secrets of all versions of a fleet."""

    names: frozenset[str]
    values: tuple[str, ...]

    @classmethod
    def of(cls, specs: Collection[Spec]) -> "FleetSecrets":
        """Collect the secrets. A variable that is a secret in one version is one in all, whatever its value there."""
        names = frozenset(name for spec in specs for name in spec.secrets)
        values = {value for spec in specs for value in secret_values(spec)}
        values.update(value for spec in specs for name, value in spec.envs.items() if name in names)
        # In another version, a short value is more likely a count or a keyword than the secret.
        return cls(names, tuple(sorted(each for each in values if len(each.strip()) >= SHORTEST_MASKED_ANYWHERE)))

    def may_show_in(self, spec: Spec, body: str) -> bool:
        """Tell quickly whether `masked` could change `body`, which is the JSON of the redacted `spec`."""
        spelled = (to_json(value.strip()).decode()[1:-1] for value in self.values)
        return not self.names.isdisjoint(spec.envs) or any(value in body for value in spelled)

    def masked(self, shown: Spec) -> Spec:
        """Return a redacted spec with these secrets masked too."""
        named = {name: value for name, value in shown.envs.items() if name in self.names and value not in ("", MASK)}
        masked = redacted(shown, [*self.values, *named.values()])
        if masked.envs == shown.envs:
            return masked
        # YAML has too many ways to spell a value for a search of the user's text to be safe.
        tree = {key: value for key, value in spell(masked).items() if value}
        return masked.model_copy(update={"text": generated_text(tree, set(), [])})

    def masked_text(self, text: str) -> str:
        return mask_long(text, self.values)
