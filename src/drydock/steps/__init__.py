"""What each command does. Steps report progress through the workspace and never print."""
