"""What tools/bench runs. docs/performance.md gives each benchmark's method."""
