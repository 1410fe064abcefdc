"""The controller: one asyncio process that runs every fleet. `docs/explanation/controller.md` is its map."""
