"""From boxes to scores."""
