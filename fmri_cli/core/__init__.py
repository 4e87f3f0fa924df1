"""What every layer needs: errors, settings, files, hashes, the cache, threads and progress."""
