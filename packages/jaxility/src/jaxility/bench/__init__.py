"""Time a build's steps from C, or count their instructions under emulation."""
