"""From ops to steps, from steps to stages, and from buffers to addresses. Nothing here emits code."""
