"""Converters from other libraries' policies to actline's artifact."""
