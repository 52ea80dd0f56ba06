"""Groups, whole programs and graph mode."""
