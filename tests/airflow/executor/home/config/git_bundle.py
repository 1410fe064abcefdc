"""A versioned bundle, in place of the git provider's."""

import subprocess

from airflow.dag_processing.bundles.base import BaseDagBundle


class Bundle(BaseDagBundle):
    supports_versioning = True

    def __init__(self, *, repository, **kwargs):
        super().__init__(**kwargs)
        self.repository = repository

    @property
    def path(self):
        return self.versions_dir / (self.version or "latest")

    def initialize(self):
        with self.lock():
            if not self.path.exists():
                subprocess.run(["git", "clone", "--quiet", self.repository, self.path], check=True)
                self._git("checkout", "--quiet", self.version or "HEAD")
        super().initialize()

    def refresh(self):
        self._git("pull", "--quiet")

    def get_current_version(self):
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.path, text=True).strip()
