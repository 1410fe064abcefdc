"""The kinds of job that differ from a plain command or function. Each overrides part of `jobs.kind.Kind`."""
