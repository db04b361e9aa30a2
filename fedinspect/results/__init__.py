"""Results, sweeps and their folders, as stored."""
