"""A project's files: targets, recipes, locks, build-info, smoke results and release records."""
