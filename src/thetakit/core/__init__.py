"""What every layer needs: errors, warnings, threads, seeds, progress, compilation and saved state."""
