"""What every other layer uses: errors, limits, JSON values, masking and logs."""
