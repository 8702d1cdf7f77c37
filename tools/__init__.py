"""Programs that check rbnb. They are no part of the package."""
