"""From the slopes of the margins to rows of the LP."""
