"""Sources: partition planning, file listing and schema resolution."""
