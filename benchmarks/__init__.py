"""Speed targets, each a ratio measured side by side. docs/performance.md has the method."""
