"""Read-only facts about the machine. Standard library only; None means unknown."""
