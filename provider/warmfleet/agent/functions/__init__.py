"""Running Python functions in resident processes, which keep their warm values between calls."""
