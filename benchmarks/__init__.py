"""Speed and accuracy, beside a peer in the same run. See docs/performance.md."""
