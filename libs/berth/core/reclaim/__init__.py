"""A scheduling session: placement, victim search and holds."""
