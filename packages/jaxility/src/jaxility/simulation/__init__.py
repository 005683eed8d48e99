"""Run an artifact in closed loop on this machine."""
