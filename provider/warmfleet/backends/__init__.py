"""The backends, which launch, list and stop replicas: as local processes, as pods, or as SkyPilot clusters."""
