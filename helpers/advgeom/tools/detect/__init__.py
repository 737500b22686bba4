"""Our detector of attacked images, and the ``advgeom detect`` commands. Start at ``commands``."""
